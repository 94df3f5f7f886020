// Graphs and plans from one line of text.
#pragma once

#include <sstream>
#include <string>
#include <vector>

#include <fmt/core.h>

#include <fusechain/chain.hpp>

#include "api/lower.hpp"
#include "api/variants.hpp"
#include "plan/planner.hpp"

namespace fusechain::test {

inline constexpr std::size_t kMiB = 1 << 20;
using Words = std::vector<std::string>;

/// `line` is "CHAIN | NAME=SPEC NAME=SPEC...".
inline ir::Graph graph_of(const std::string& line) {
  const std::size_t bar = line.find('|');
  chain::Specs specs;
  std::istringstream words(line.substr(bar + 1));
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    specs[word.substr(0, equals)] = TensorSpec::parse(word.substr(equals + 1));
  }
  return api::lower(Chain::parse(line.substr(0, bar)), specs);
}

inline plan::Plan plan_of(const std::string& line, const plan::Options& options = {}) {
  return plan::make_plan(graph_of(line), options);
}

inline std::vector<LaunchInfo> launches(const std::string& line, const plan::Options& options = {}) {
  const plan::Plan planned = plan_of(line, options);
  std::vector<LaunchInfo> all;
  for (const plan::Launch* launch : plan::launches_in(planned.steps)) all.push_back(launch->report());
  return all;
}

inline plan::Options on(const std::string& arch, MatmulMode mode = MatmulMode::split,
                        const std::string& schedule = "") {
  return {.target = Target::named(arch), .matmul = mode, .schedule = schedule};
}

inline constexpr const char* kInstanceNorm = "x -> instance_norm | x=f32:112x64x512x512";
inline constexpr const char* kBatchNorm =
    "x -> batch_norm(m, v, g, b, training=true) | x=f32:64x64x512x512 m=f32:64 v=f32:64 g=f32:64 b=f32:64";
inline constexpr const char* kLayers =
    "h = x -> linear(w) -> relu; h -> linear(w) -> softmax(0) -> linear(w) -> add(h) -> layer_norm([2048]) -> linear(w)"
    " -> sub(x -> mean) -> var(0) | x=f32:4099x2048 w=f32:2048x2048";

/// A product of 1024 x 8192 x 8192 followed by `rest`, which may use a tensor y of the result's shape.
inline std::string after_linear(const std::string& rest, const std::string& dtype) {
  return fmt::format("input y; x -> linear(w, b) -> {1} | x={0}:1024x8192 w={0}:8192x8192 b={0}:8192 y={0}:1024x8192",
                     dtype, rest);
}

inline std::vector<std::string> varied_chains() {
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

}  // namespace fusechain::test
