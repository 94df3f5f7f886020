// Compiles every kind of kernel with NVRTC, and reads what ptxas says of it.
#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include <fmt/core.h>

#include "jit/kernel_cache.hpp"
#include "jit/nvrtc_library.hpp"
#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

struct Specimen {
  const char* line;  ///< {0} is a dtype
  const char* schedule = "";
};

// Each meets every dtype, on one architecture or another.
constexpr std::array kStreams = {
    Specimen{"x -> silu -> mul(y) -> masked_fill(m, 0) | x={0}:8192x14336 y={0}:14336 m=bool:8192x1"},
    Specimen{"x -> transpose(0, 1) -> add(y) -> gelu | x={0}:70000x70000 y={0}:70000x70000"},
    Specimen{"x -> sin -> mul(x -> cos) | x={0}:1000003"},
    Specimen{"x -> softmax(1) | x={0}:64x19x256x512", "thread"},
    Specimen{"x -> layer_norm([1024], g, b) | x={0}:131072x1024 g={0}:1024 b={0}:1024", "warp"},
    Specimen{"x -> log_softmax(1) | x={0}:8192x50257", "block"},
    Specimen{"x -> instance_norm | x={0}:112x64x512x512", "cluster"},
    Specimen{"x -> group_norm(8) -> silu | x={0}:32x64x512x512", "grid"},
    Specimen{"x -> batch_norm(m, v, training=true) | x={0}:128x256x56x56:channels_last m=f32:256 v=f32:256", "split"},
    Specimen{"x -> conv2d(w, padding=1, groups=256) -> gelu | x={0}:128x256x56x56 w={0}:256x1x3x3", "sliding"},
    Specimen{"x -> conv2d(w, padding=3, groups=96) | x={0}:128x96x56x56:channels_last w={0}:96x1x7x7", "sliding"},
};

// Each precision meets several of these, on each main loop that has it.
constexpr std::array kProducts = {
    "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y) | x={0}:1024x8192 w={0}:8192x8192 b={0}:8192 "
    "y={0}:1024x8192",
    "x -> linear(w) -> batch_norm(training=true) -> silu | x={0}:1024x8192 w={0}:8192x8192",
    "x -> linear(w) -> group_norm(512) -> amin(1) | x={0}:1024x8192 w={0}:8192x8192",
    "x -> matmul(w) -> gelu | x={0}:3x4099x1003 w={0}:3x1003x3001",
};

// Between them, each role of the patch loop at its fullest.
constexpr std::array kConvolutions = {
    "x -> conv2d(w, b) -> instance_norm | x={0}:128x64x128x128 w={0}:128x64x3x3 b={0}:128",
    "x -> conv2d(w, padding=1) -> add(x) | x={0}:16x320x64x64:channels_last w={0}:320x320x3x3",
    "x -> conv_transpose2d(w, stride=2, padding=1) -> gelu | x={0}:32x128x127x127 w={0}:128x64x3x3",
};

constexpr const char* kAttention =
    "q -> scaled_dot_product_attention(k, v) | q={0}:16x12x512x64 k={0}:16x12x512x64 v={0}:16x12x512x64";
constexpr const char* kCausalAttention =
    "q -> scaled_dot_product_attention(k, v, is_causal=true, enable_gqa=true) | q={0}:32x4096x128 k={0}:8x4096x128 "
    "v={0}:8x4096x128";

struct Precision {
  const char* dtype;
  MatmulMode mode = MatmulMode::split;
};

constexpr std::array kPrecisions = {Precision{"f32"}, Precision{"f16"}, Precision{"bf16"},
                                    Precision{"f32", MatmulMode::tf32}, Precision{"f32", MatmulMode::fma}};
constexpr std::array kArchitectures = {"sm_80", "sm_90", "sm_100"};

/// The kernels of one architecture.
struct Batch {
  std::vector<codegen::Source> sources;
  std::vector<std::string> origins;
  std::set<std::string> reached;

  void add(const char* pattern, const char* dtype, const plan::Options& options) {
    const std::string line = fmt::format(fmt::runtime(pattern), dtype);
    const plan::Plan planned = plan_of(line, options);
    for (const plan::Launch* launch : planned.launches()) {
      const LaunchInfo& info = launch->info;
      sources.push_back(codegen::emit(*launch));
      origins.push_back(fmt::format("{}, {}: {}", line, to_string(options.matmul), info.schedule));
      reached.insert({info.family, info.schedule.substr(0, info.schedule.find(' '))});
    }
  }
};

Batch batch_for(std::size_t turn) {
  const std::string arch = kArchitectures.at(turn);
  Batch batch;
  for (std::size_t i = 0; i < kStreams.size(); ++i) {
    batch.add(kStreams[i].line, kPrecisions[(i + turn) % 3].dtype, on(arch, MatmulMode::split, kStreams[i].schedule));
  }
  for (std::size_t p = 0; p < kPrecisions.size(); ++p) {
    const plan::Options options = on(arch, kPrecisions[p].mode);
    batch.add(kProducts[(p + turn) % kProducts.size()], kPrecisions[p].dtype, options);
    if (arch != "sm_90") continue;
    batch.add(kProducts[(p + 2) % kProducts.size()], kPrecisions[p].dtype, options);
    for (const std::size_t c : {p, p + 1})
      batch.add(kConvolutions[c % kConvolutions.size()], kPrecisions[p].dtype, on(arch, kPrecisions[p].mode, "patch"));
  }
  batch.add(turn == 0 ? kCausalAttention : kAttention, "bf16", on(arch, MatmulMode::split, "portable"));
  batch.add(turn == 0 ? kAttention : kCausalAttention, "f32", on(arch));
  if (arch == "sm_90") {
    batch.add(kAttention, "f16", on(arch, MatmulMode::split, "hopper tile=256x64"));
    batch.add(kAttention, "bf16", on(arch, MatmulMode::split, "hopper pipelined"));
    batch.add(kCausalAttention, "bf16", on(arch, MatmulMode::split, "hopper pipelined"));
    batch.add(kProducts[0], "bf16", on(arch));
    batch.add(kProducts[3], "f32", on(arch));
    for (const std::size_t p : {0, 2, 3})
      batch.add(kConvolutions[0], kPrecisions[p].dtype, on(arch, kPrecisions[p].mode, "planar"));
    batch.add(kProducts[2], "bf16", on(arch, MatmulMode::split, "tile=128x192 pipelined"));
    batch.add(kConvolutions[1], "f16", on(arch, MatmulMode::split, "im2col pipelined"));
  }
  return batch;
}

/// The lines of a log that tell of local memory, or of wgmma instructions that had to wait for each other.
std::string complaints(const std::string& log, bool may_use_stack) {
  std::string found = log.find("bytes spill stores") == std::string::npos ? "ptxas did not report on spills" : "";
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    const auto has = [&](const char* text) { return line.find(text) != std::string::npos; };
    const bool spills = has("spill") && !has(" 0 bytes spill stores, 0 bytes spill loads");
    const bool uses_stack = has("stack frame") && !has(" 0 bytes stack frame");
    const bool serialised =
        has("C7508") || has("C7510") || has("C7511") || has("C7512") || has("C7514") || has("C7517") || has("C7519");
    if (spills || serialised || (uses_stack && !may_use_stack)) found += line + '\n';
  }
  return found;
}

TEST_CASE("every kind of kernel compiles without a spill, a stack frame or a serialised wgmma", "[nvrtc]") {
  const std::size_t turn = GENERATE(0, 1, 2);
  const Target target = Target::named(kArchitectures.at(turn));
  CAPTURE(target.arch);
  const Batch batch = batch_for(turn);
  for (const char* kind :
       {"pointwise", "reduce", "contract", "attention", "thread", "warp", "block", "grid", "split", "portable"}) {
    CAPTURE(kind);
    CHECK(batch.reached.contains(kind));
  }
  CHECK(batch.reached.contains("cluster") == (target.max_cluster_size > 1));
  for (const char* loop : {"hopper", "patch", "planar"}) CHECK(batch.reached.contains(loop) == (target.arch == 90));
  const std::vector<int>& known = jit::nvrtc().archs;
  if (std::find(known.begin(), known.end(), target.arch) == known.end()) return;  // NVRTC 12 before 12.8

  const auto results = jit::KernelCache({.disk_bytes = 0}).get_all(batch.sources, target.arch);
  for (std::size_t i = 0; i < results.size(); ++i) {
    INFO(batch.origins[i]);
    // The slow path of sin and cos keeps a table on the stack.
    const bool may_use_stack = batch.sources[i].text.find("sinf(") != std::string::npos;
    const std::string found = complaints(results[i].kernel->log, may_use_stack);
    INFO(found);
    CHECK(found.empty());
    // Warpgroups pass registers to each other, and would wait for ever for any that the block did not start with.
    if (batch.sources[i].text.find("PatchedFactor<") != std::string::npos) {
      const bool pipelined = batch.origins[i].find("pipelined") != std::string::npos;
      CHECK(results[i].kernel->log.find(pipelined ? "Used 96 registers" : "Used 168 registers") != std::string::npos);
    }
  }
}

}  // namespace
}  // namespace fusechain::test
