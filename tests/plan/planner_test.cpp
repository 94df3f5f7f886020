// What users rely on in a plan: how many launches, where groups wait, and how much memory it takes.
#include <algorithm>
#include <set>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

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

TEST_CASE("in split mode, a product that exchanges needs only a launch that splits an operand") {
  const std::string rest = GENERATE("instance_norm -> add(y) -> mul(y)", "batch_norm(training=true) -> silu");
  CHECK(launches(after_linear(rest, "f32"), on("sm_90", MatmulMode::split, "as-written grid")).size() == 2);
}

TEST_CASE("a scan is one launch that reads and writes once, whatever its lines") {
  const std::string line =
      GENERATE("x -> cumsum(1) | x=f32:8192x8192", "x -> cumsum(0) | x=f32:8192x8192",
               "x -> cumprod(0) | x=f32:67108864", "x -> softmax(1) -> cumsum(1) | x=f32:2048x32768");
  CAPTURE(line);
  const std::vector<LaunchInfo> all = launches(line);
  REQUIRE(all.size() == 1);
  CHECK(all[0].bytes_moved == std::int64_t{512} * kMiB);
  CHECK(all[0].blocks >= 128);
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
