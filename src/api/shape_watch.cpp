#include "api/shape_watch.hpp"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

namespace fusechain::api {
namespace {

/// Bounds the memory of a process that keeps making new chains.
constexpr std::size_t kMostChains = 1024;

}  // namespace

std::optional<std::string> ShapeWatch::record(std::string_view chain_text, const std::vector<ir::GraphInput>& inputs) {
  const std::hash<std::string_view> hash;
  const std::lock_guard lock(mutex_);
  if (histories_.size() > kMostChains) histories_.clear();
  History& history = histories_[hash(chain_text)];
  if (history.warned) return std::nullopt;

  std::string specs;
  for (const ir::GraphInput& input : inputs) {
    const TensorSpec spec = input.spec.exact();
    specs += to_string(spec) + ";";
    for (std::size_t dim = 0; dim < spec.rank(); ++dim) {
      history.traits[fmt::format("extent {} of '{}'", dim, input.name)].insert(spec.shape()[dim]);
      history.traits[fmt::format("stride {} of '{}'", dim, input.name)].insert(spec.strides()[dim]);
    }
  }
  history.shapes.insert(hash(specs));
  if (history.shapes.size() < kShapesBeforeWarning || history.traits.empty()) return std::nullopt;

  // A tie goes to the first in alphabetical order: an extent rather than the strides that follow from it.
  const auto& [trait, values] =
      *std::max_element(history.traits.begin(), history.traits.end(),
                        [](const auto& a, const auto& b) { return a.second.size() < b.second.size(); });
  std::string warning = fmt::format(
      "one chain has been specialised for {} shapes, each with kernels of its own: {} has taken {} values from {} to "
      "{}. Marking what changes as varying, or padding it to a few sizes, would save the compiles.",
      history.shapes.size(), trait, values.size(), *values.begin(), *values.rbegin());
  history = {{}, {}, true};
  return warning;
}

}  // namespace fusechain::api
