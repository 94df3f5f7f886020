#include "api/pattern.hpp"

#include <algorithm>
#include <tuple>

#include "chain/lower.hpp"
#include "chain/varying.hpp"
#include "ir/layout.hpp"
#include "plan/kernel/affine.hpp"
#include "plan/preferences.hpp"

namespace fusechain::api {
namespace {

/// Kernels take variables as ints. A larger value is exact.
constexpr std::int64_t kLargestVariable = 1 << 30;
/// So many elements of any floating dtype are a multiple of 16 bytes.
constexpr std::int64_t kAlignedElements = 8;

}  // namespace

Pattern::Pattern(const chain::Description& description, SlotSpecs specs)
    : description_(description), specs_(specs), strides_(specs.size()) {
  for (const auto& [name, size] : chain::bind_extents(description, specs)) {
    const auto [least, most] = plan::widest_range(size);
    add_unknown(size, {name, least, most});
  }
  std::vector<unsigned> marked_dims(specs.size());
  for (const chain::Varying& mark : description.varying())
    marked_dims[mark.slot] |= 1U << chain::dim_of(mark, specs[mark.slot]->rank());
  for (std::size_t slot = 0; slot < specs.size(); ++slot) {
    key_.add(specs[slot] != nullptr);
    if (specs[slot] != nullptr) describe(slot, slot < description.inputs().size() ? marked_dims[slot] : ~0U);
  }
}

int Pattern::add_unknown(std::int64_t value, ExtentRange range) {
  if (value == 0 || range.most > kLargestVariable) range.least = range.most = value;
  key_.add(range.least, range.most, range.step);
  unknowns_.push_back({{std::move(range), value, {}}});
  return static_cast<int>(unknowns_.size()) - 1;
}

void Pattern::describe(std::size_t slot, unsigned marked_dims) {
  const TensorSpec& spec = *specs_[slot];
  key_.add(spec.dtype());
  if (description_.varying().empty() || description_.constants().contains(static_cast<int>(slot))) {
    key_.add(spec.shape(), spec.strides());
    return;
  }
  key_.add(spec.rank());
  std::vector<Stride>& strides = strides_[slot];
  for (std::size_t dim = 0; dim < spec.rank(); ++dim) {
    key_.add((marked_dims >> dim & 1) != 0 ? -1 : spec.shape()[dim]);
    if (spec.shape()[dim] > 1) strides.push_back({dim});
  }
  std::ranges::sort(strides, {}, [&](const Stride& each) { return std::pair(spec.strides()[each.dim], each.dim); });
  key_.add(strides.size());

  std::int64_t end = 1;
  bool has_marked = false;
  bool may_overlap = false;
  for (Stride& stride : strides) {
    const std::int64_t actual = spec.strides()[stride.dim];
    stride.follows = actual >= end;
    stride.fixed = stride.follows ? 0 : actual;
    if (actual > end) add_gap(stride, actual, actual - end, !has_marked);
    key_.add(stride.dim, stride.follows, stride.fixed, stride.gap.has_value());
    may_overlap |= !stride.follows;
    has_marked |= (marked_dims >> stride.dim & 1) != 0;
    if (actual > 0) end = actual * spec.shape()[stride.dim];
  }
  if (may_overlap) key_.add(ir::may_overlap_itself(spec));
}

// The gap varies even where the stride does not, as in a growing part of a cache.
void Pattern::add_gap(Stride& stride, std::int64_t actual, std::int64_t gap, bool after_fixed_extents) {
  const std::int64_t step = after_fixed_extents || gap % kAlignedElements == 0 ? kAlignedElements : 1;
  const std::int64_t whole = plan::round_up(gap, step);
  stride.fixed = gap - whole;
  stride.gap = add_unknown(whole, {{}, step, std::max(plan::power_of_two_above(actual), step), step});
}

void Pattern::obey(const ir::Constraint& constraint) {
  using Kind = ir::Constraint::Kind;
  Unknown& unknown = unknowns_[constraint.variable];
  auto& [name, least, most, step] = unknown.range;
  if (constraint.kind == Kind::narrower) {
    const std::int64_t middle = (most >= 2 * least ? most : least + most) / 2 / step * step;
    std::tie(least, most) = unknown.value <= middle ? std::pair(least, middle) : std::pair(middle + step, most);
  } else if (constraint.kind != Kind::exact && unknown.value % (step * constraint.factor) == 0) {
    step *= constraint.factor;
    least = plan::round_up(least, step);
    most -= most % step;
  } else if (constraint.kind == Kind::alignment) {
    unknown.may_align = false;
  } else {
    least = most = unknown.value;
    unknown.fixed_by = constraint.origin;
  }
  key_.add(least, most, step, unknown.may_align);
}

bool Pattern::is_open_to(const ir::Constraint& constraint) const {
  return constraint.kind != ir::Constraint::Kind::alignment || unknowns_[constraint.variable].may_align;
}

std::optional<int> Pattern::largest_variable() const {
  const auto capacity = [](const Unknown& each) { return each.range.least < each.range.most ? each.range.most : 0; };
  const auto found = std::ranges::max_element(unknowns_, {}, capacity);
  if (found == unknowns_.end() || capacity(*found) == 0) return std::nullopt;
  return static_cast<int>(found - unknowns_.begin());
}

ir::Size Pattern::size_of_unknown(int index) const {
  const auto& [name, least, most, step] = unknowns_[index].range;
  return least == most ? ir::Size(most) : ir::Size(ir::Variable{index, least / step, most / step}) * step;
}

ir::Spec Pattern::spec_over(std::size_t slot, ir::Shape shape) const {
  if (description_.constants().contains(static_cast<int>(slot))) return *specs_[slot];
  ir::Strides strides(shape.size(), 1);
  ir::Size end = 1;
  for (const auto& [dim, follows, fixed, gap] : strides_[slot]) {
    strides[dim] = (follows ? end : ir::Size()) + fixed + (gap ? size_of_unknown(*gap) : ir::Size());
    if (strides[dim] != 0) end = strides[dim] * shape[dim];
  }
  return {specs_[slot]->dtype(), std::move(shape), std::move(strides)};
}

ir::Graph Pattern::lower() const {
  chain::Extents extents;
  for (int index = 0; index < std::ssize(unknowns_) && !unknowns_[index].range.name.empty(); ++index)
    extents[unknowns_[index].range.name] = size_of_unknown(index);

  std::vector<ir::Spec> inputs(description_.inputs().size());
  for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
    if (specs_[slot] != nullptr) inputs[slot] = *specs_[slot];
  }
  for (const chain::Varying& mark : description_.varying())
    inputs[mark.slot].shape[chain::dim_of(mark, specs_[mark.slot]->rank())] = mark.formula.value(extents);
  for (std::size_t slot = 0; slot < inputs.size(); ++slot) {
    if (specs_[slot] != nullptr) inputs[slot] = spec_over(slot, inputs[slot].shape);
  }

  ir::Graph graph = chain::lower(description_, inputs, extents);
  for (std::size_t slot = inputs.size(); ir::GraphOutput & output : graph.outputs) {
    if (specs_[slot] != nullptr) output.spec = spec_over(slot, output.spec.shape);
    ++slot;
  }
  return graph;
}

std::vector<std::int64_t> Pattern::variables() const {
  std::vector<std::int64_t> values;
  values.reserve(unknowns_.size());
  for (const Unknown& unknown : unknowns_) values.push_back(unknown.value / unknown.range.step);
  return values;
}

std::vector<ExtentInfo> Pattern::extents() const {
  const auto is_gap = [](const Unknown& each) { return each.range.name.empty(); };
  return {unknowns_.begin(), std::ranges::find_if(unknowns_, is_gap)};
}

}  // namespace fusechain::api
