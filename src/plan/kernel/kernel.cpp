#include "plan/kernel/kernel.hpp"

#include <algorithm>
#include <utility>

namespace fusechain::plan {

namespace {

DType type_of(const Kernel& kernel, const Value& value) {
  if (const auto* load = value.as<Load>()) return ir::computed_type(load->access.array.dtype);
  if (const auto* literal = value.as<Literal>()) return literal->type;
  if (const auto* position = value.as<Position>()) return position->type;
  if (const auto* held = value.as<Accumulator>()) return held->type;
  if (const auto* apply = value.as<Apply>()) return ir::computed_type(apply->dtype);
  if (const auto* result = value.as<Result>()) return kernel.reductions[result->reduction].type;
  if (const auto* confine = value.as<Confine>())
    return std::in_range<int>(confine->extent.at_capacity()) ? int32 : int64;
  return value.operands.empty() || value.as<Draw>() != nullptr ? f32 : kernel.values[value.operands[0]].type;
}

/// The values of its main loop's formulas; null if it has none.
auto* formulas_in(auto& kernel) {
  if (kernel.attention) return &kernel.attention->scores.values;
  return kernel.product && kernel.product->prologue ? &kernel.product->prologue->values : nullptr;
}

template <class K>
auto factors_of(K& kernel) {
  std::vector<decltype(&kernel.product->a)> all;
  if (auto& attention = kernel.attention) all = {&attention->queries, &attention->keys, &attention->values};
  if (kernel.attention && kernel.attention->products() > 1) all.push_back(&kernel.attention->partners);
  if (!kernel.product) return all;
  all = {&kernel.product->a, &kernel.product->b};
  for (auto& sibling : kernel.product->siblings) all.push_back(&sibling);
  return all;
}

/// Visits the functions of a kernel's axes, and its other sizes.
void for_each_size(auto& kernel, const auto& visit_position, const auto& visit_size) {
  const auto visit_bounds = [&](auto& bounds) {
    for (auto& [position, extent] : bounds) visit_position(position), visit_size(extent);
  };
  const auto visit_access = [&](auto& access) {
    visit_position(access.offset), visit_position(access.seam), visit_size(access.array.elements);
    for (auto& piece : access.pieces) visit_position(piece.offset), visit_size(piece.start);
    visit_bounds(access.bounds);
  };
  for (const Size& extent : kernel.axes) visit_size(extent);
  for (auto* factor : factors_of(kernel)) visit_access(*factor);
  const auto visit_value = [&](auto& value) {
    if (auto* load = std::get_if<Load>(&value.operation)) visit_access(load->access);
    if (auto* draw = std::get_if<Draw>(&value.operation)) visit_access(draw->numbers);
    if (auto* count = std::get_if<Count>(&value.operation)) visit_size(count->size);
    if (auto* position = std::get_if<Position>(&value.operation)) visit_position(position->position);
    if (auto* pad = std::get_if<Pad>(&value.operation)) visit_bounds(pad->bounds);
    if (auto* confine = std::get_if<Confine>(&value.operation))
      visit_bounds(confine->bounds), visit_size(confine->extent);
  };
  std::ranges::for_each(kernel.values, visit_value);
  if (auto* formulas = formulas_in(kernel)) std::ranges::for_each(*formulas, visit_value);
  for (auto& reduction : kernel.reductions) visit_bounds(reduction.bounds);
  for (auto& store : kernel.stores) visit_access(store.access);
}

void forget_identities(std::vector<Value>& values) {
  for (Value& value : values) {
    if (auto* load = std::get_if<Load>(&value.operation)) {
      load->access.array.buffer = 0;
      for (Segment& piece : load->access.pieces) piece.array.buffer = 0;
    }
    if (value.as<Literal>() != nullptr || value.as<Scalar>() != nullptr) value.operation = Literal{0};
  }
}

}  // namespace

std::vector<Segment> Access::all_pieces() const {
  std::vector<Segment> all = {{0, array, offset}};
  all.insert(all.end(), pieces.begin(), pieces.end());
  return all;
}

Affine Access::typical_offset(const Axes& axes) const {
  return is_indirect() ? offset + flattened(members(indirect_axes & ~offset.varies()), axes, indirect_unit) : offset;
}

ValueId Kernel::add(Operation operation, std::vector<ValueId> operands) {
  Value value{.operation = std::move(operation), .operands = std::move(operands)};
  for (const ValueId operand : value.operands) {
    value.varies |= values[operand].varies;
    value.stage = std::max(value.stage, values[operand].stage);
  }
  if (const auto* load = value.as<Load>()) value.varies = load->access.varies();
  if (const auto* pad = value.as<Pad>()) value.varies |= varies(pad->bounds);
  if (const auto* confine = value.as<Confine>()) value.varies |= varies(confine->bounds);
  if (const auto* position = value.as<Position>()) value.varies = position->position.varies();
  if (const auto* draw = value.as<Draw>()) value.varies = draw->numbers.varies();
  if (const auto* held = value.as<Accumulator>()) {
    const bool is_whole = held->part == ir::Attend::Part::weighted;
    value.varies = value_axes() & ~(is_whole ? 0 : set_of(attention.value().column_axes));
  }
  if (const auto* result = value.as<Result>()) {
    value.varies = reductions[result->reduction].kept;
    value.stage = reductions[result->reduction].stage + 1;
  }
  if (const auto* prefix = value.as<Prefix>())
    value.varies = reductions[prefix->reduction].kept | reductions[prefix->reduction].reduced;
  value.type = type_of(*this, value);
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
  for (Store& store : stores) {
    store.value = renumbered[store.value];
    if (store.added) store.added = renumbered[*store.added];
  }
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
  for (Store& each : stores) {
    each.value += each.value > exact ? 1 : 0;
    if (each.added > exact) ++*each.added;
  }
  const Apply rounding = {ir::Function::round_to, stores[store].access.array.dtype};
  values.insert(values.begin() + exact + 1, {rounding, {exact}, values[exact].varies, values[exact].stage});
}

std::vector<const Access*> Kernel::factors() const { return factors_of(*this); }

std::vector<const Value*> Kernel::all_values() const {
  std::vector<const Value*> all;
  for (const Value& value : values) all.push_back(&value);
  if (formulas_in(*this) == nullptr) return all;
  for (const Value& value : *formulas_in(*this)) all.push_back(&value);
  return all;
}

AxisSet Kernel::value_axes() const {
  AxisSet all = 0;
  for (int axis = 0; axis < std::ssize(axes); ++axis) all |= axes[axis] > 1 ? only(axis) : 0;
  if (attention) return all & ~set_of(attention->key_axes) & ~set_of(attention->depth_axes);
  return product ? all & ~product->depth : all;
}

std::vector<Affine*> Kernel::positions() {
  std::vector<Affine*> all;
  for_each_size(
      *this, [&](Affine& position) { all.push_back(&position); }, [](const Size& /*size*/) {});
  return all;
}

std::set<ir::Variable> Kernel::variables() const {
  std::set<ir::Variable> found;
  const auto collect = [&](const auto& each) { each.collect_variables(found); };
  for_each_size(*this, collect, collect);
  return found;
}

int Kernel::stage_of(const Store& store) const {
  return std::max(values[store.value].stage, values[store.added.value_or(store.value)].stage);
}

int Kernel::stage_count() const {
  int last = 0;
  for (const Store& store : stores) last = std::max(last, stage_of(store));
  for (const Reduction& reduction : reductions) last = std::max(last, reduction.stage);
  return last + 1;
}

bool Kernel::has_scan() const { return std::ranges::any_of(reductions, &Reduction::is_scan); }

std::vector<const Access*> Kernel::accesses() const {
  std::vector<const Access*> all;
  for (const Value* value : all_values()) {
    if (const auto* load = value->as<Load>()) all.push_back(&load->access);
  }
  for (const Store& store : stores) all.push_back(&store.access);
  return all;
}

std::int64_t Kernel::bytes(const Access& access) const {
  std::int64_t elements = access.array.elements.at_capacity();
  for (const Segment& piece : access.pieces) elements += piece.array.elements.at_capacity();
  // Overlapping windows visit an element several times.
  const Size reach = access.is_plain() ? access.offset.highest(axes) - access.offset.lowest(axes) + 1 : Size(elements);
  return std::min({point_count(axes, access.moves()), reach.at_capacity(), elements}) * size_of(access.array.dtype);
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
  for (const Store& store : stores) {
    for (const ValueId id : {store.value, store.added.value_or(store.value)}) stages[id] |= 1U << stage_of(store);
  }
  for (const Reduction& reduction : reductions) {
    for (const ValueId operand : reduction.operands) stages[operand] |= 1U << reduction.stage;
  }
  for (std::size_t id = values.size(); id-- > 0;) {
    for (const ValueId operand : values[id].operands) stages[operand] |= stages[id];
  }
  return stages;
}

Kernel structure_of(Kernel kernel) {
  forget_identities(kernel.values);
  for (Store& store : kernel.stores) store.access.array.buffer = 0;
  for (Access* factor : factors_of(kernel)) factor->array.buffer = 0;
  if (auto* formulas = formulas_in(kernel)) forget_identities(*formulas);
  return kernel;
}

Kernel kernel_over(const Kernel& other, AxisSet axes) {
  Kernel kernel;
  kernel.axes.assign(other.axes.size(), 1);
  for (const int axis : members(axes)) kernel.axes[axis] = other.axes[axis];
  return kernel;
}

}  // namespace fusechain::plan
