// Integers that serve as coordinates. One that is affine in the kernel's axes becomes part of an offset. Any other gets
// an axis of its own, so that views and Maps pass it on like the rest, and the access at the end adds its value.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "plan/fuse/kernel_builder.hpp"

namespace fusechain::plan {
namespace {

using ir::Function;

constexpr std::size_t kMostAxes = 63;

/// Bounds its values, and every sum of its terms.
double magnitude(const Affine& affine, const Axes& axes) {
  const auto of = [](const Size& size) {
    return std::max(std::abs(static_cast<double>(size.at_capacity())), std::abs(static_cast<double>(size.least())));
  };
  double total = of(affine.offset());
  for (const int axis : members(affine.varies())) total += of(affine.stride(axis)) * of(axes[axis]);
  return total;
}

/// Whether it is above zero only while the ranges of two variables lie apart. Two lengths that grow together do so for
/// a moment at each doubling, which is not worth kernels of its own.
bool weighs_two_ranges(const Size& slack) {
  const auto has_term = [&](int sign) {
    return std::ranges::any_of(
        slack.terms(), [&](const Size::Term& term) { return !term.factors.empty() && term.coefficient * sign > 0; });
  };
  return has_term(1) && has_term(-1);
}

}  // namespace

void KernelBuilder::require_static(const Bounds& bounds) const {
  if ((varies(bounds) & dynamic_axes()) != 0) throw NeedsStaticIndex{};
}

ValueId KernelBuilder::position(const Affine& affine, DType type) {
  const Affine own = affine.without(dynamic_axes());
  const bool is_number = own.varies() == 0 && !own.offset().varies();
  ValueId sum = is_number ? literal(ir::Element(own.offset().at_capacity()), type) : intern(Position{own, type});
  for (bool is_first = own == Affine(); const int axis : members(affine.varies() & dynamic_axes())) {
    ValueId term = coordinates_[axis - kernel_.axes.size()];
    if (kernel_.values[term].type != type) term = intern(Apply{Function::wrap, type}, {term});
    if (affine.stride(axis) != 1)
      term = intern(Apply{Function::whole_mul, type}, {term, position(Affine(affine.stride(axis)), type)});
    sum = std::exchange(is_first, false) ? term : intern(Apply{Function::whole_add, type}, {sum, term});
  }
  affines_.emplace(sum, affine);
  return sum;
}

std::optional<ValueId> KernelBuilder::fold_positions(Function function, DType dtype,
                                                     const std::vector<ValueId>& operands) {
  if (!affines_.contains(operands[0])) return std::nullopt;
  const Affine& a = affines_.at(operands[0]);
  if (function == Function::uniform && is_static({a}) &&
      (kernel_.values[operands[1]].varies | kernel_.values[operands[2]].varies) == 0) {
    Draw draw;
    draw.numbers.offset = a;
    return intern(std::move(draw), {operands[1], operands[2]});
  }

  // A sum of terms in another order must not wrap where the original does not.
  const double limit = dtype == int64 ? 0x1p59 : dtype == int32 ? 0x1p30 : 0;
  if (function == Function::wrap && magnitude(a, axes_) < limit) return position(a, dtype);
  const auto is_short = [&](ValueId id) { return affines_.contains(id) && magnitude(affines_.at(id), axes_) < 0x1p30; };
  const auto is_long = [&](ValueId id) { return kernel_.values[id].type == int64; };
  // What only compares or converts positions takes half the instructions with 32 bits.
  if (!is_integer(dtype) && std::ranges::all_of(operands, is_short) && std::ranges::all_of(operands, is_long) &&
      function != Function::uniform && function != Function::hashed) {
    std::vector<ValueId> narrowed;
    for (const ValueId id : operands) narrowed.push_back(position(affines_.at(id), int32));
    return intern(Apply{function}, std::move(narrowed));
  }
  if (operands.size() != 2 || !affines_.contains(operands[1])) return std::nullopt;
  const Affine& b = affines_.at(operands[1]);
  if ((function == Function::whole_add || function == Function::whole_sub) &&
      magnitude(a, axes_) + magnitude(b, axes_) < limit)
    return position(a + b * (function == Function::whole_add ? 1 : -1), dtype);
  if (function == Function::whole_mul && (a.varies() == 0 || b.varies() == 0) &&
      (magnitude(a, axes_) + 1) * (magnitude(b, axes_) + 1) < limit)
    return position(a.varies() == 0 ? b * a.offset() : a * b.offset(), dtype);
  return std::nullopt;
}

Affine KernelBuilder::coordinate(ir::NodeId node, std::size_t along, const Index& index, ir::IndexRange range,
                                 int depth) {
  const ir::NodeId indices = index_operand(graph_[node], along);
  const Size& extent = graph_[graph_[node].operands[0]].shape[along];
  ValueId id = value(indices, index, depth);
  if (const auto known = affines_.find(id); known != affines_.end()) {
    const Affine& affine = known->second;
    if (range == ir::IndexRange::trusted) return affine;
    if (magnitude(affine, axes_) < 0x1p59 && !weighs_two_ranges(extent - affine.highest(axes_))) {
      Bounds doubts;
      require(doubts, {affine, extent}, axes_);
      if (doubts.empty()) return affine;
    }
  }
  if (kernel_.has_main_loop() || builds_formula_) throw Refusal{"a product's stages look up no indices", {{node}}};

  Confine confine = {{}, extent, range};
  const ir::Shape& shape = graph_[graph_.unexpanded(indices)].shape;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == graph_[indices].shape[dim]) require(confine.bounds, {index[dim], shape[dim]}, axes_);
  }
  require_static(confine.bounds);
  if (range != ir::IndexRange::trusted || !confine.bounds.empty()) id = intern(std::move(confine), {id});

  for (std::size_t axis = kernel_.axes.size(); axis < axes_.size(); ++axis) {
    if (coordinates_[axis - kernel_.axes.size()] == id && axes_[axis] == extent)
      return Affine::of_axis(static_cast<int>(axis));
  }
  if (axes_.size() == kMostAxes) throw Refusal{kLongEnough, {{last_gather_.value_or(node)}}};
  coordinates_.push_back(id);
  axes_.push_back(extent);
  return Affine::of_axis(static_cast<int>(axes_.size()) - 1);
}

Index KernelBuilder::looked_up(ir::NodeId node, const std::vector<ir::IndexRange>& ranges, const Index& index,
                               int depth) {
  Index found;
  for (std::size_t dim = 0; dim < ranges.size(); ++dim)
    found.push_back(coordinate(node, dim, index, ranges[dim], depth));
  return found;
}

std::vector<ValueId> KernelBuilder::make_indirect(Access& access) {
  const Affine dynamic = access.offset.without(~dynamic_axes()) + Affine(-access.offset.offset());
  if (dynamic.varies() == 0) return {};
  const ValueId added = position(dynamic, magnitude(dynamic, axes_) < 0x1p31 ? int32 : int64);
  access.offset = access.offset.without(dynamic_axes());
  access.indirect_unit = dynamic.alignment(std::int64_t{1} << 20);
  access.indirect_axes = kernel_.values[added].varies;
  return {added};
}

ValueId KernelBuilder::load(Access access) {
  require_static(access.bounds);
  std::vector<ValueId> added = make_indirect(access);
  return intern(Load{std::move(access)}, std::move(added));
}

ValueId KernelBuilder::gather(ir::NodeId node, const Index& index, int depth) {
  const ir::NodeId source = graph_[node].operands[0];
  const Index found = looked_up(node, graph_[node].as<ir::Gather>()->ranges, index, depth);
  // A source in memory takes any index, so the trouble is then with a Gather further out.
  const Refusal refusal = {"an index cannot be followed through it", {{source}}};
  try {
    const ValueId gathered = after_checks(value(source, found, depth), found);
    last_gather_ = node;
    return gathered;
  } catch (const NeedsStaticIndex&) {
    if (ledger_.find(source)) throw;
  } catch (const SplitAxis& request) {
    if (!has(dynamic_axes(), request.axis)) throw;
  }
  throw Refusal(refusal);
}

// An index that is out of range is reported even if the source is the same all along its dimension.
ValueId KernelBuilder::after_checks(ValueId value, const Index& index) {
  for (const int axis : members(varies(index) & dynamic_axes())) {
    const ValueId checked = coordinates_[axis - kernel_.axes.size()];
    if (kernel_.values[checked].as<Confine>() == nullptr) continue;
    std::set<ValueId> reached = {value};
    while (!reached.empty() && *reached.rbegin() > checked) {
      const std::vector<ValueId>& operands = kernel_.values[reached.extract(*reached.rbegin()).value()].operands;
      reached.insert(operands.begin(), operands.end());
    }
    if (reached.contains(checked)) continue;
    const DType type = kernel_.values[value].type;
    const ValueId always = intern(Apply{Function::whole_equal}, {checked, checked});
    value = intern(Apply{type == f32 ? Function::select : Function::whole_select, type}, {always, value, value});
  }
  return value;
}

void KernelBuilder::scatter(ir::NodeId node, const Index& index, const Placement& destination) {
  const ir::NodeId values = graph_[node].operands[1];
  const ValueId stored = value(values, index);
  Access access =
      destination.access(looked_up(node, graph_[node].as<ir::Scatter>()->ranges, index, 1), graph_[node].shape, axes_);
  // Every one of the values has its place.
  access.bounds.clear();
  for (std::size_t dim = 0; dim < index.size(); ++dim)
    require(access.bounds, {index[dim], graph_[values].shape[dim]}, axes_);
  std::vector<ValueId> added = make_indirect(access);

  // Where several values go to one place, a store must still vary as they do.
  const AxisSet collisions = kernel_.values[stored].varies & ~access.moves();
  const bool is_backwards = std::ranges::any_of(members(access.offset.varies()),
                                                [&](int axis) { return access.offset.stride(axis).at_capacity() < 0; });
  if (kernel_.has_main_loop() && (collisions != 0 || is_backwards))
    throw Refusal{"a product stores its tiles in order", {}};
  if (collisions != 0 && added.empty()) {
    added = {literal({}, int32)};
    access.indirect_unit = 1;
  }
  access.indirect_axes |= collisions;
  kernel_.stores.push_back({std::move(access), stored, added.empty() ? std::nullopt : std::optional(added[0])});
}

}  // namespace fusechain::plan
