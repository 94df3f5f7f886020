#include "plan/kernel/kernel.hpp"

#include <algorithm>
#include <utility>

namespace fusechain::plan {
namespace {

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
  if (!kernel.product || kernel.product->prologue) return;
  const std::vector<Affine*> positions = kernel.positions();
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
