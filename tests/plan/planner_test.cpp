// What users rely on in a plan: how many launches, where groups wait, and how much memory it takes.
#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

using Pairs = std::vector<std::pair<int, int>>;

constexpr const char* kInstanceNorm = "x -> instance_norm | x=f32:112x64x512x512";
constexpr const char* kBatchNorm =
    "x -> batch_norm(m, v, g, b, training=true) | x=f32:64x64x512x512 m=f32:64 v=f32:64 g=f32:64 b=f32:64";
constexpr const char* kLayers =
    "h = x -> linear(w) -> relu; h -> linear(w) -> softmax(0) -> linear(w) -> add(h) -> layer_norm([2048]) -> linear(w)"
    " -> sub(x -> mean) -> var(0) | x=f32:4099x2048 w=f32:2048x2048";

/// A product of 1024 x 8192 x 8192 followed by `rest`, which may use a tensor y of the result's shape.
std::string after_linear(const std::string& rest, const std::string& dtype) {
  return fmt::format("input y; x -> linear(w, b) -> {1} | x={0}:1024x8192 w={0}:8192x8192 b={0}:8192 y={0}:1024x8192",
                     dtype, rest);
}

std::vector<std::string> varied_chains() {
  return {kInstanceNorm,
          kBatchNorm,
          kLayers,
          "x -> softmax(1) | x=bf16:4x3000001",
          "x -> group_norm(32) -> silu | x=f16:16x320x128x128:channels_last",
          "x -> sub(y) -> square -> mean | x=f32:16384x8192 y=f32:16384x8192",
          "x -> conv2d(w, padding=1) -> instance_norm -> max_pool2d(3) | x=f32:8x64x56x56 w=f32:96x64x3x3",
          "x -> conv_transpose2d(w, stride=2) -> softmax(1) | x=bf16:8x64x56x56 w=bf16:64x32x3x3",
          after_linear("instance_norm -> add(y) -> mul(y)", "bf16"),
          after_linear("batch_norm(training=true)", "f32")};
}

/// The first and last step that name each buffer.
std::map<plan::BufferId, std::pair<int, int>> steps_naming_buffers(const plan::Plan& planned) {
  std::map<plan::BufferId, std::pair<int, int>> steps;
  for (int step = 0; step < std::ssize(planned.steps); ++step) {
    const auto note = [&](plan::BufferId buffer) { steps.try_emplace(buffer, step, step).first->second.second = step; };
    if (const auto* zero = std::get_if<plan::Zero>(&planned.steps[step])) {
      note(zero->buffer);
      continue;
    }
    for (const plan::Argument& argument : std::get<plan::Launch>(planned.steps[step]).arguments) {
      if (const auto* pointer = std::get_if<plan::PointerArgument>(&argument)) note(pointer->buffer);
      if (const auto* map = std::get_if<plan::TensorMapArgument>(&argument)) note(map->buffer);
    }
  }
  return steps;
}

TEST_CASE("instancenorm is one launch in a cluster, which moves the tensor once each way") {
  const std::vector<LaunchInfo> all = launches(kInstanceNorm);
  REQUIRE(all.size() == 1);
  CHECK(all[0].family == "reduce");
  CHECK(all[0].residency == Words{"cluster"});
  CHECK(all[0].bytes_moved == std::int64_t{2} * 112 * 64 * 512 * 512 * 4);
  CHECK(plan_of(kInstanceNorm).workspace_bytes == 0);
}

TEST_CASE("chains that fit on the chip are one launch without workspace") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  for (const char* line : {
           "x -> silu -> mul(y) | x=f32:8192x14336 y=f32:8192x14336",
           "x -> permute([1, 0]) -> add(y) -> relu | x=f32:8192x16384 y=f32:16384x8192",
           "x -> layer_norm([24], g, b) | x=f32:4194304x24 g=f32:24 b=f32:24",
           "x -> layer_norm([1024], g, b) | x=f16:131072x1024 g=f32:1024 b=f32:1024",
           "h = x -> add(r); out = h -> rms_norm([4096]); return out, h | x=bf16:32768x4096 r=bf16:32768x4096",
           "x -> mul(0.125) -> add(m) -> softmax(-1) | x=f32:32x16x512x512 m=f32:32x1x1x512",
           "x -> softmax(1) | x=f32:64x19x256x512",
           "x -> linear(w, b) -> gelu | x=bf16:4096x4096 w=bf16:4096x4096 b=bf16:4096",
           "x -> linear(w) -> silu -> group_norm(64) | x=bf16:32768x1024 w=bf16:4096x1024",
       }) {
    CAPTURE(arch, line);
    const plan::Plan planned = plan_of(line, on(arch));
    CHECK(planned.steps.size() == 1);
    CHECK(planned.workspace_bytes == 0);
  }
}

TEST_CASE("a group waits in a scope that suits its size") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const auto waits_in = [&](const std::string& shape, const std::set<std::string>& scopes) {
    return scopes.contains(launches("x -> instance_norm | x=f32:" + shape, on(arch)).at(0).residency.at(0));
  };
  CAPTURE(arch);
  CHECK(waits_in("1000000x4", {"thread", "warp"}));
  CHECK(waits_in("100000x128", {"warp"}));
  CHECK(waits_in("10000x8192", {"block"}));
  CHECK(waits_in("1x100000000", {"grid", "split"}));
}

TEST_CASE("batchnorm, running statistics included, takes at most three launches and little workspace") {
  const plan::Options options = on(GENERATE("sm_80", "sm_90"));
  CHECK(launches(kBatchNorm, options).size() <= 3);
  CHECK(plan_of(kBatchNorm, options).workspace_bytes <= 16 * kMiB);
}

TEST_CASE("a batch norm of large odd planes is one launch of whole vectors") {
  const std::vector<LaunchInfo> all = launches("x -> batch_norm(training=true) | x=bf16:64x16x511x511");
  REQUIRE(all.size() == 1);
  CHECK(all[0].residency == Words{"grid"});
  CHECK(all[0].schedule.find("vector=8") != std::string::npos);
}

TEST_CASE("a statistic that would force a small tile on its product gets a launch of its own") {
  const std::string operands = " | x=bf16:1024x8192 w=bf16:8192x8192";
  const std::vector<LaunchInfo> all = launches("x -> linear(w) -> batch_norm(training=true) -> softmax(1)" + operands);
  REQUIRE(all.size() == 2);
  CHECK(all[0].residency.size() == 1);
  CHECK(all[1].operators == Words{"softmax"});
  // Deferring this one would write a product that is otherwise only reduced.
  const plan::Options deferred = on("sm_90", MatmulMode::split, "deferred");
  CHECK(launches("x -> linear(w) -> logsumexp(1)" + operands, deferred)[0].residency.size() == 1);
}

TEST_CASE("a norm that only a pool reads is never written") {
  const std::string line = "x -> group_norm(8) -> relu -> max_pool2d(2) | x=bf16:64x96x112x112";
  const std::vector<LaunchInfo> all = launches(line);
  REQUIRE(all.size() == 2);
  CHECK(all[1].operators == Words{"group_norm", "relu", "max_pool2d"});
  CHECK(plan_of(line).workspace_bytes < kMiB);
}

TEST_CASE("a pool that leaves a remainder keeps its product on the Hopper loop") {
  const std::string dtype = GENERATE("f32", "bf16");
  const std::string line = "x -> linear(w) -> unsqueeze(1) -> max_pool1d(3) | x={0}:1024x8192 w={0}:8192x8192";
  const LaunchInfo last = launches(fmt::format(fmt::runtime(line), dtype)).back();
  CHECK(last.schedule.starts_with("hopper"));
  CHECK(last.operators == Words{"linear", "max_pool1d"});
}

TEST_CASE("a norm after a product costs at most one more launch on an H100, and two on an A100") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const std::string dtype = GENERATE("f32", "bf16");
  const std::string rest = GENERATE("instance_norm -> add(y) -> mul(y)", "batch_norm(training=true) -> silu");
  CAPTURE(arch, dtype, rest);
  const std::vector<LaunchInfo> all = launches(after_linear(rest, dtype), on(arch, MatmulMode::tf32));
  REQUIRE(!all.empty());
  CHECK(all.size() <= (arch == "sm_90" ? 2 : 3));
  CHECK(all[0].schedule.starts_with(arch == "sm_90" ? "hopper" : "portable"));
  CHECK(all[0].flops == std::int64_t{2} * 1024 * 8192 * 8192);
  CHECK(all[0].cuts.empty() == (all.size() == 1));
}

TEST_CASE("in split mode, splitting an operand is the only other launch") {
  const std::string rest = GENERATE("instance_norm -> add(y) -> mul(y)", "batch_norm(training=true) -> silu");
  CHECK(launches(after_linear(rest, "f32")).size() == 2);
}

TEST_CASE("a product that is only reduced is never written") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const std::string rest =
      GENERATE("logsumexp(1)", "gelu -> mean(0)", "sub(y) -> square -> sum", "group_norm(512) -> amin(1)");
  CAPTURE(arch, rest);
  constexpr std::size_t kProductBytes = 16 * kMiB;
  CHECK(plan_of(after_linear(rest, "bf16"), on(arch)).workspace_bytes <= kProductBytes / 8);
}

TEST_CASE("nothing is launched for an empty result or for a value that no output needs") {
  CHECK(plan_of("x -> softmax(1) | x=f32:0x8").steps.empty());
  const std::vector<LaunchInfo> all = launches("unused = x -> matmul(x) -> softmax(1); x -> relu | x=f32:64x64");
  REQUIRE(all.size() == 1);
  CHECK(all[0].operators == Words{"relu"});
}

TEST_CASE("without co-residency there is no cluster and no cooperative launch") {
  plan::Options options = on("sm_90", MatmulMode::tf32, GENERATE("", "cluster", "grid"));
  options.co_resident = false;
  for (const std::string& line : varied_chains()) {
    for (const LaunchInfo& launch : launches(line, options)) {
      CAPTURE(line, launch.schedule);
      CHECK(launch.cluster_size == 1);
      CHECK_FALSE(launch.cooperative);
    }
  }
}

TEST_CASE("launches keep to the limits of their target") {
  const plan::Options options = on(GENERATE("sm_80", "sm_86", "sm_90", "sm_120"));
  for (const std::string& line : varied_chains()) {
    for (const LaunchInfo& launch : launches(line, options)) {
      CAPTURE(options.target.arch, line, launch.schedule);
      CHECK(launch.threads <= options.target.max_threads_per_block);
      CHECK(launch.shared_bytes <= options.target.shared_bytes_per_block);
      CHECK(launch.cluster_size <= options.target.max_cluster_size);
      CHECK(launch.blocks % launch.cluster_size == 0);
      CHECK((options.target.arch == 90 || launch.family != "contract" || launch.schedule.starts_with("portable")));
    }
  }
}

TEST_CASE("workspace buffers are aligned, and those alive together never overlap") {
  const plan::Options options = on(GENERATE("sm_80", "sm_90"), MatmulMode::split, GENERATE("", "grid", "split"));
  int pairs = 0;
  for (const std::string& line : varied_chains()) {
    CAPTURE(options.target.arch, options.schedule, line);
    const plan::Plan planned = plan_of(line, options);
    auto lives = steps_naming_buffers(planned);
    std::erase_if(lives, [&](auto life) { return planned.buffers[life.first].kind != plan::Buffer::Kind::workspace; });
    for (const auto& [id, life] : lives) {
      const plan::Buffer& a = planned.buffers[id];
      CHECK(a.offset % plan::kWorkspaceAlignment == 0);
      CHECK(a.offset + a.bytes <= planned.workspace_bytes);
      for (const auto& [other, other_life] : lives) {
        if (other <= id || life.second < other_life.first || other_life.second < life.first) continue;
        const plan::Buffer& b = planned.buffers[other];
        CHECK((a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset));
        ++pairs;
      }
    }
  }
  CHECK(pairs > 0);
}

TEST_CASE("the workspace does not grow with the number of layers") {
  std::string chain = "x";
  for (int layer = 0; layer < 12; ++layer) chain += " -> linear(w) -> relu";
  constexpr std::size_t kLayerBytes = 8 * kMiB;
  CHECK(plan_of(chain + " | x=bf16:4096x1024 w=bf16:1024x1024").workspace_bytes <= 2 * kLayerBytes);
}

TEST_CASE("an output may replace an input only where no other thread still reads it") {
  const auto in_place = [](const std::string& line) {
    const plan::InPlace rules = plan_of(line).in_place;
    Pairs pairs;
    for (int output = 0; output < std::ssize(rules.first_writes); ++output) {
      for (int input = 0; input < std::ssize(rules.last_reads); ++input) {
        if (rules.allows(output, input)) pairs.emplace_back(output, input);
      }
    }
    return pairs;
  };
  CHECK(in_place("x -> mul(y) -> relu | x=f32:64x64 y=f32:64x64") == Pairs{{0, 0}, {0, 1}});
  CHECK(in_place("x -> add(y) | x=f32:64x64 y=f32:64") == Pairs{{0, 0}});
  CHECK(in_place(kInstanceNorm) == Pairs{{0, 0}});
  CHECK(in_place(kBatchNorm) == Pairs{{0, 0}});
  CHECK(in_place("x -> linear(w) -> add(r) | x=bf16:256x256 w=bf16:256x256 r=bf16:256x256") == Pairs{{0, 2}});
  CHECK(in_place("x -> add(x -> transpose(0, 1)) | x=f32:512x512").empty());
  CHECK(in_place("x -> sub(x -> narrow(0, 0, 1)) | x=f32:512x512").empty());
  CHECK(in_place("a = x -> exp; b = y -> sin; return a, b | x=f32:64 y=f32:64") == Pairs{{0, 0}, {1, 0}, {1, 1}});
  CHECK(in_place("x -> cast('f16') | x=f32:512x512").empty());
}

TEST_CASE("a schedule is forced by its words, or by its whole name") {
  const std::string rows = "x -> instance_norm | x=f32:16x65536";
  for (const char* word : {"block", "cluster", "grid", "split"}) {
    CHECK(launches(rows, on("sm_90", MatmulMode::split, word)).at(0).residency == Words{word});
  }
  const std::string product = "x -> linear(w) | x=bf16:512x512 w=bf16:512x512";
  for (const std::string& line : {rows, product}) {
    const LaunchInfo best = launches(line).at(0);
    REQUIRE(best.alternatives.size() > 1);
    CHECK(best.alternatives.front() == best.schedule);
    CHECK(launches(line, on("sm_90", MatmulMode::split, best.alternatives.back())).at(0).schedule ==
          best.alternatives.back());
    CHECK(launches(line, on("sm_90", MatmulMode::split, "threads=7")).at(0).schedule == best.schedule);
    CHECK_THROWS_AS(launches(line, on("sm_90", MatmulMode::split, "clutser")), InputError);
  }
}

TEST_CASE("a product with few tiles and a long K is split among blocks, with its epilogue after the sum") {
  const std::vector<LaunchInfo> all = launches("x -> linear(w) -> relu | x=bf16:128x32768 w=bf16:256x32768");
  REQUIRE(all.size() == 2);
  CHECK(all[0].blocks >= 64);
  CHECK(all[1].operators == Words{"linear", "relu"});
}

TEST_CASE("a pointwise prologue fuses into a product of one row") {
  const std::vector<LaunchInfo> all =
      launches("x -> mul(g) -> linear(w) -> relu | x=f32:1x4096 g=f32:4096 w=f32:4096x4096");
  REQUIRE(all.size() == 1);
  CHECK(all[0].operators == Words{"mul", "linear", "relu"});
}

TEST_CASE("a 16-bit statistic reaches a later launch unrounded, unless a product reads it") {
  const auto workspace_types = [](const std::string& line, const char* schedule) {
    std::set<DType> types;
    for (const plan::Buffer& buffer : plan_of(line, on("sm_90", MatmulMode::split, schedule)).buffers) {
      if (buffer.kind == plan::Buffer::Kind::workspace) types.insert(buffer.dtype);
    }
    return types;
  };
  const std::string largest = "h = x -> sigmoid; m = h -> amax(3, keepdim=true); ";
  CHECK(workspace_types(largest + "h -> eq(m) | x=bf16:1x1x2x30000", "split") == std::set{f32});
  CHECK(workspace_types(largest + "h -> sub(m) -> avg_pool2d(3, 2, 1) | x=bf16:8x16x64x64", "applied-later") ==
        std::set{f32});
  CHECK(workspace_types("x -> mean(0) -> linear(w) | x=bf16:4x256x256 w=bf16:256x256", "") == std::set{bf16});
}

TEST_CASE("a chain of norms does not repeat all the earlier ones in each launch") {
  const auto most_bytes_moved = [](int layers) {
    std::string line = "h = x;";
    for (int i = 0; i < layers; ++i) line += " h = h -> softmax(1) -> softmax(3) -> add(h);";
    line += " return h | x=bf16:32x64x64x64";
    std::int64_t most = 0;
    for (const LaunchInfo& launch : launches(line, on("sm_90", MatmulMode::split, "applied-later"))) {
      most = std::max(most, launch.bytes_moved);
    }
    return most;
  };
  CHECK(most_bytes_moved(40) == most_bytes_moved(20));
}

}  // namespace
}  // namespace fusechain::test
