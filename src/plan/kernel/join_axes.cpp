#include "plan/kernel/kernel.hpp"

#include <algorithm>
#include <utility>

namespace fusechain::plan {
namespace {

/// Every function of the kernel's axes, but for its sweeps.
std::vector<Affine*> positions_in(Kernel& kernel) {
  std::vector<Affine*> all;
  const auto add_bounds = [&](Bounds& bounds) {
    for (Bound& bound : bounds) all.push_back(&bound.position);
  };
  const auto add_access = [&](Access& access) {
    all.push_back(&access.offset);
    add_bounds(access.bounds);
  };
  add_access(kernel.product.value().a);
  add_access(kernel.product.value().b);
  for (Value& value : kernel.values) {
    if (auto* load = std::get_if<Load>(&value.operation)) add_access(load->access);
    if (auto* pad = std::get_if<Pad>(&value.operation)) add_bounds(pad->bounds);
  }
  for (Reduction& reduction : kernel.reductions) add_bounds(reduction.bounds);
  for (Store& store : kernel.stores) add_access(store.access);
  return all;
}

/// The axis that walks the whole of the sweep's dimension, if one does that alone.
std::optional<int> sole_axis(const Kernel& kernel, const Sweep& sweep) {
  for (const int axis : members(sweep.position.varies() & kernel.value_axes())) {
    if (sweep.position == Affine::of_axis(axis) && sweep.extent == kernel.axes[axis]) return axis;
  }
  return std::nullopt;
}

bool act_as_one(const Kernel& kernel, const std::vector<Affine*>& positions, int fast, int slow) {
  const auto continues = [&](const Affine* position) {
    return position->stride(slow) == position->stride(fast) * kernel.axes[fast];
  };
  // Partials are placed later, by the axes that the kernel grew with.
  const auto agrees = [&](const Reduction& reduction) {
    return has(reduction.reduced, fast) == has(reduction.reduced, slow) &&
           has(reduction.kept, fast) == has(reduction.kept, slow) && !(reduction.is_split && has(reduction.kept, fast));
  };
  return std::ranges::all_of(positions, continues) && std::ranges::all_of(kernel.reductions, agrees);
}

void join(Kernel& kernel, const std::vector<Affine*>& positions, int fast, int slow) {
  kernel.axes[fast] *= std::exchange(kernel.axes[slow], 1);
  for (Affine* position : positions) *position = position->without(only(slow));
  for (Value& value : kernel.values) value.varies &= ~only(slow);
  for (Reduction& reduction : kernel.reductions) {
    reduction.reduced &= ~only(slow);
    reduction.kept &= ~only(slow);
  }
}

}  // namespace

void join_axes(Kernel& kernel) {
  if (!kernel.product) return;
  const std::vector<Affine*> positions = positions_in(kernel);
  std::vector<Sweep>& sweeps = kernel.product->sweeps;
  for (Sweep& inner : sweeps) {
    for (Sweep& outer : sweeps) {
      const std::optional<int> fast = sole_axis(kernel, inner);
      const std::optional<int> slow = sole_axis(kernel, outer);
      if (!fast || !slow || *fast == *slow || !act_as_one(kernel, positions, *fast, *slow)) continue;
      join(kernel, positions, *fast, *slow);
      inner.extent = kernel.axes[*fast];
      outer = {};
    }
  }
}

}  // namespace fusechain::plan
