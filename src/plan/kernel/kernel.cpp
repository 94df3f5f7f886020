#include "plan/kernel/kernel.hpp"

#include <algorithm>
#include <utility>

namespace fusechain::plan {

ValueId Kernel::add(Operation operation, std::vector<ValueId> operands) {
  Value value{.operation = std::move(operation), .operands = std::move(operands)};
  for (const ValueId operand : value.operands) {
    value.varies |= values[operand].varies;
    value.stage = std::max(value.stage, values[operand].stage);
  }
  if (const auto* load = value.as<Load>()) value.varies = load->access.varies();
  if (const auto* pad = value.as<Pad>()) value.varies |= varies(pad->bounds);
  if (value.as<Accumulator>() != nullptr) value.varies = value_axes();
  if (const auto* result = value.as<Result>()) {
    value.varies = reductions[result->reduction].kept;
    value.stage = reductions[result->reduction].stage + 1;
  }
  if (const auto* prefix = value.as<Prefix>())
    value.varies = reductions[prefix->reduction].kept | reductions[prefix->reduction].reduced;
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size()) - 1;
}

void Kernel::prune() {
  const std::vector<std::uint32_t> used = stages_using();
  std::vector<ValueId> renumbered(values.size());
  std::vector<Value> kept;
  for (std::size_t id = 0; id < values.size(); ++id) {
    if (used[id] == 0) continue;
    renumbered[id] = static_cast<ValueId>(kept.size());
    kept.push_back(std::move(values[id]));
    for (ValueId& operand : kept.back().operands) operand = renumbered[operand];
  }
  values = std::move(kept);
  for (Store& store : stores) store.value = renumbered[store.value];
  for (Reduction& reduction : reductions) {
    for (ValueId& operand : reduction.operands) operand = renumbered[operand];
  }
}

void Kernel::round_as_stored(int store) {
  const ValueId exact = stores[store].value;
  const auto redirect = [&](std::vector<ValueId>& operands) {
    for (ValueId& operand : operands) operand += operand >= exact ? 1 : 0;
  };
  for (Value& value : values) redirect(value.operands);
  for (Reduction& reduction : reductions) redirect(reduction.operands);
  for (Store& each : stores) each.value += each.value > exact ? 1 : 0;
  const Apply rounding = {ir::Function::round_to, stores[store].access.array.dtype};
  values.insert(values.begin() + exact + 1, {rounding, {exact}, values[exact].varies, values[exact].stage});
}

AxisSet Kernel::value_axes() const {
  AxisSet all = 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) all |= axes[axis] > 1 ? only(axis) : 0;
  return product ? all & ~product->depth : all;
}

std::set<ir::Variable> Kernel::variables() const {
  std::set<ir::Variable> found;
  const auto collect_bounds = [&](const Bounds& bounds) {
    for (const auto& [position, extent] : bounds) {
      position.collect_variables(found);
      extent.collect_variables(found);
    }
  };
  for (const Size& extent : axes) extent.collect_variables(found);
  std::vector<const Access*> all = accesses();
  if (product) all.insert(all.end(), {&product->a, &product->b});
  for (const Access* access : all) {
    access->offset.collect_variables(found);
    access->array.elements.collect_variables(found);
    collect_bounds(access->bounds);
  }
  for (const Value& value : values) {
    if (const auto* count = value.as<Count>()) count->size.collect_variables(found);
    if (const auto* pad = value.as<Pad>()) collect_bounds(pad->bounds);
  }
  for (const Reduction& reduction : reductions) collect_bounds(reduction.bounds);
  return found;
}

int Kernel::stage_count() const {
  int last = 0;
  for (const Store& store : stores) last = std::max(last, values[store.value].stage);
  for (const Reduction& reduction : reductions) last = std::max(last, reduction.stage);
  return last + 1;
}

bool Kernel::has_scan() const { return std::ranges::any_of(reductions, &Reduction::is_scan); }

std::vector<const Access*> Kernel::accesses() const {
  std::vector<const Access*> all;
  for (const Value& value : values) {
    if (const auto* load = value.as<Load>()) all.push_back(&load->access);
  }
  for (const Store& store : stores) all.push_back(&store.access);
  return all;
}

std::int64_t Kernel::bytes(const Access& access) const {
  // Overlapping windows visit an element several times.
  const Size reach = access.offset.highest(axes) - access.offset.lowest(axes) + 1;
  return std::min(
             {point_count(axes, access.offset.varies()), reach.at_capacity(), access.array.elements.at_capacity()}) *
         size_of(access.array.dtype);
}

std::int64_t Kernel::accessed_bytes() const {
  std::int64_t total = 0;
  for (const Access* access : accesses()) total += bytes(*access);
  return total;
}

std::vector<bool> Kernel::summarised() const {
  std::vector<bool> found(values.size());
  for (const Reduction& reduction : reductions) {
    for (const ValueId operand : reduction.operands) found[operand] = true;
  }
  for (std::size_t id = values.size(); id-- > 0;) {
    for (const ValueId operand : values[id].operands) found[operand] = found[operand] || found[id];
  }
  return found;
}

std::vector<std::uint32_t> Kernel::stages_using() const {
  std::vector<std::uint32_t> stages(values.size());
  for (const Store& store : stores) stages[store.value] |= 1U << values[store.value].stage;
  for (const Reduction& reduction : reductions) {
    for (const ValueId operand : reduction.operands) stages[operand] |= 1U << reduction.stage;
  }
  for (std::size_t id = values.size(); id-- > 0;) {
    for (const ValueId operand : values[id].operands) stages[operand] |= stages[id];
  }
  return stages;
}

Kernel structure_of(Kernel kernel) {
  for (Value& value : kernel.values) {
    if (auto* load = std::get_if<Load>(&value.operation)) load->access.array.buffer = 0;
    if (value.as<Literal>() != nullptr || value.as<Scalar>() != nullptr) value.operation = Literal{0};
  }
  for (Store& store : kernel.stores) store.access.array.buffer = 0;
  if (kernel.product) kernel.product->a.array.buffer = kernel.product->b.array.buffer = 0;
  return kernel;
}

Kernel kernel_over(const Kernel& other, AxisSet axes) {
  Kernel kernel;
  kernel.axes.assign(other.axes.size(), 1);
  for (const int axis : members(axes)) kernel.axes[axis] = other.axes[axis];
  return kernel;
}

}  // namespace fusechain::plan
