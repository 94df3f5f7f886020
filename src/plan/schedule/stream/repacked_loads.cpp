#include <utility>

#include "plan/schedule/stream/stream.hpp"

namespace fusechain::plan {

std::vector<ValueId> scattered_loads(const Kernel& kernel, const Dimension& dim) {
  std::vector<ValueId> found;
  for (ValueId id = 0; id < std::ssize(kernel.values); ++id) {
    const auto* load = kernel.values[id].as<Load>();
    if (load == nullptr || !load->access.is_plain() || load->access.offset.stride(dim.axes[0]).at_capacity() <= 1)
      continue;
    const AxisSet axes = load->access.varies();
    const bool is_small = 64 * point_count(kernel.axes, axes) <= point_count(kernel.axes, kernel.value_axes());
    if (is_small && (axes & dim.set()) == dim.set() && axes != dim.set()) found.push_back(id);
  }
  return found;
}

Array repacked_array(const Kernel& kernel, ValueId load) {
  const Access& access = std::get<Load>(kernel.values[load].operation).access;
  return {.dtype = access.array.dtype, .elements = extent_over(kernel.axes, access.varies())};
}

Kernel repack(Kernel& kernel, ValueId load, const Dimension& dim, const Array& copy) {
  Access& access = std::get<Load>(kernel.values[load].operation).access;
  std::vector<int> order = dim.axes;
  for (const int axis : in_order_of(access.offset, access.varies() & ~dim.set())) order.push_back(axis);
  const Access to = {copy, flattened(order, kernel.axes), {}};
  Kernel result = kernel_over(kernel, set_of(order));
  result.stores.push_back({to, result.add(Load{std::exchange(access, to)})});
  return result;
}

}  // namespace fusechain::plan
