#include "api/shape_watch.hpp"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include "ir/fingerprint.hpp"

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

  ir::Fingerprint specs;
  for (const ir::GraphInput& input : inputs) {
    specs.add(input.spec.dtype);
    const auto note = [&](const char* trait, std::size_t dim, const ir::Size& size) {
      specs.add(size.varies() ? -1 : size.at_capacity());
      if (!size.varies()) history.traits[fmt::format("{} {} of '{}'", trait, dim, input.name)].insert(size);
    };
    for (std::size_t dim = 0; dim < input.spec.shape.size(); ++dim) {
      note("extent", dim, input.spec.shape[dim]);
      note("stride", dim, input.spec.strides[dim]);
    }
  }
  history.shapes.insert(hash(specs.bytes));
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
