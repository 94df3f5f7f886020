#include "plan/fuse/kernel_builder.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include <fmt/core.h>

#include "plan/kernel/bounding.hpp"
#include "plan/kernel/codes.hpp"

namespace fusechain::plan {
namespace {

constexpr int kMaxDepth = 256;  // of the stack, and of the walk that each cut starts again
/// Of one node at further indices. Repeated stencils multiply these, and soon cost more than a trip through memory.
constexpr int kMostRepeatedInstructions = 128;
/// What a load or a mask counts for, by the time that it takes to compile.
constexpr int kAccessInstructions = 8;
constexpr const char* kNoCommonFactors = "its shapes before and after a reshape have no common factors";

int instructions_of(const Operation& operation) {
  if (const auto* apply = std::get_if<Apply>(&operation)) return ir::row_of(apply->function).instructions;
  if (const auto* load = std::get_if<Load>(&operation))
    return kAccessInstructions + 2 * static_cast<int>(load->access.pieces.size());
  if (std::holds_alternative<Draw>(operation)) return ir::row_of(ir::Function::uniform).instructions / 4;
  return std::holds_alternative<Pad>(operation) || std::holds_alternative<Confine>(operation) ? kAccessInstructions : 0;
}

Literal literal_of(ir::Element value, DType dtype) {
  if (is_integer(dtype)) return {value.whole(), ir::computed_type(dtype)};
  return {std::bit_cast<std::uint32_t>(static_cast<float>(value.real()))};
}

bool is_converted_byte(const Value& value) {
  return value.as<Apply>() != nullptr && value.as<Apply>()->function == ir::Function::byte_to_float;
}

bool holds_exactly(DType dtype, const Value& value) {
  const bool is_byte =
      is_converted_byte(value) || (value.as<Load>() != nullptr && ir::is_float8(value.as<Load>()->access.array.dtype));
  return dtype == f32 || is_mask(value) || (is_byte && size_of(dtype) == 2);
}

bool is_flip(const ir::Node& node) {
  return node.as<ir::View>() != nullptr && node.as<ir::View>()->kind == ir::View::Kind::flip;
}

/// Then only a position past the window's own extents can leave the operand, and whoever asks for that one masks it.
bool stays_inside(const ir::Window& window, const ir::Shape& shape, const ir::Shape& operand_shape) {
  const Size last = (shape[window.dim] - 1) * window.stride + (shape[window.dim + 1] - 1) * window.dilation;
  return window.offset == 0 && window.dilation > 0 && is_always_below(last, operand_shape[window.dim]);
}

/// Moves the positions of `dims` out of `index`, and returns their axes.
AxisSet drop(Index& index, const std::vector<int>& dims) {
  AxisSet dropped = 0;
  for (const int dim : dims) dropped |= std::exchange(index[dim], Affine()).varies();
  return dropped;
}

}  // namespace

KernelBuilder::KernelBuilder(const Ledger& ledger, Axes axes) : ledger_(ledger), graph_(ledger.graph()), axes_(axes) {
  kernel_.axes = std::move(axes);
}

ValueId KernelBuilder::value(ir::NodeId node, const Index& index, int depth) {
  for (auto [visit, end] = visits_of_.equal_range(node); visit != end; ++visit) {
    if (visit->second->index == index) return visit->second->value;
  }
  const ValueId id = build(node, index, depth + 1);
  visits_of_.emplace(node, &visited_.emplace_back(Visit{node, index, id}));
  return id;
}

ValueId KernelBuilder::build(ir::NodeId node, const Index& index, int depth) {
  const ir::Node& definition = graph_[node];
  if (const std::optional<Placement> placement = ledger_.find(node)) {
    return load(placement->access(index, definition.shape, axes_));
  }
  if (const auto* input = definition.as<ir::Input>()) return intern(Scalar{input->slot});
  if (const auto* constant = definition.as<ir::Constant>()) return literal(constant->value, definition.dtype);
  if (const auto* count = definition.as<ir::Count>())
    return is_integer(definition.dtype) ? position(Affine(count->size), definition.dtype) : intern(Count{count->size});
  if (definition.as<ir::Iota>() != nullptr) return position(index[0], definition.dtype);
  if (is_view(definition)) return look_through(node, index, depth);
  if (definition.as<ir::Held>() != nullptr && builds_formula_)
    return intern(Accumulator{.sibling = definition.as<ir::Held>()->product});
  if (is_anchor(definition) || definition.as<ir::Held>() != nullptr) return anchor_value(node, index);

  // A cut at the very end would leave the next kernel along the chain too deep again.
  if (depth <= kMaxDepth / 2) halfway_ = node;
  if (depth > kMaxDepth) throw Refusal{kLongEnough, {{halfway_}}};
  if (definition.as<ir::Map>() != nullptr) return apply(node, index, depth);
  const int before = instructions_;
  const ValueId found =
      definition.as<ir::Gather>() != nullptr ? gather(node, index, depth) : concatenate(node, index, depth);
  if (depth > 1 && instructions_ - before > most_instructions()) throw Refusal{kLongEnough, {{node}}};
  return found;
}

// NVRTC's time grows faster than a kernel does, and one of this size has long been bound by its arithmetic, so a cut
// costs it little.
int KernelBuilder::most_instructions() const {
  return kernel_.has_main_loop() || builds_formula_ ? kMostTileInstructions : 512;
}

ValueId KernelBuilder::apply(ir::NodeId node, const Index& index, int depth) {
  const int before = instructions_;
  std::vector<ValueId> operands;
  for (const ir::NodeId operand : graph_[node].operands) operands.push_back(value(operand, index, depth));
  const int added = instructions_ - before;
  if (depth > 1 && added > most_instructions()) throw Refusal{kLongEnough, {{node}}};
  if (const auto [entry, is_first] = repeated_.try_emplace(node, 0);
      !is_first && (entry->second += added) > kMostRepeatedInstructions) {
    throw Refusal{"it is needed at too many positions to compute at each", {{shared_source(node)}}};
  }
  const ir::Function function = graph_[node].as<ir::Map>()->function;
  const bool widens_byte = function == ir::Function::to_float && size_of(graph_[graph_[node].operands[0]].dtype) == 1;
  return compute(widens_byte ? ir::Function::byte_to_float : function, graph_[node].dtype, std::move(operands));
}

ValueId KernelBuilder::compute(ir::Function function, DType dtype, std::vector<ValueId> operands) {
  using ir::Function;
  const bool changes_nothing = function == Function::identity ||
                               (function == Function::round_to && holds_exactly(dtype, kernel_.values[operands[0]])) ||
                               (function == Function::wrap && dtype == kernel_.values[operands[0]].type);
  if (changes_nothing) return operands[0];
  if (const std::optional<ValueId> folded = fold_zero_point(function, operands)) return *folded;
  if (const std::optional<ValueId> folded = fold_positions(function, dtype, operands)) return *folded;
  if (!is_integer(dtype))
    return intern(Apply{function, function == Function::round_to ? dtype : f32}, std::move(operands));
  const bool stays_in_range = function == Function::wrap || function == Function::to_whole ||
                              function == Function::shift_right || function == Function::bit_and ||
                              function == Function::whole_select || dtype == ir::computed_type(dtype);
  const ValueId result = intern(Apply{function, dtype}, std::move(operands));
  return stays_in_range ? result : intern(Apply{Function::wrap, dtype}, {result});
}

// A whole number that is added to a converted byte costs nothing, since the conversion adds one itself.
std::optional<ValueId> KernelBuilder::fold_zero_point(ir::Function function, const std::vector<ValueId>& operands) {
  if (function != ir::Function::add && function != ir::Function::sub) return std::nullopt;
  const Value converted = kernel_.values[operands[0]];
  const auto* number = kernel_.values[operands[1]].as<Literal>();
  if (number == nullptr || !is_converted_byte(converted)) return std::nullopt;
  const float value = number->real();
  if (!(std::abs(value) <= 256) || value != std::trunc(value)) return std::nullopt;
  const ValueId plus = literal(ir::element_of(f32, function == ir::Function::add ? value : -value), f32);
  return intern(Apply{ir::Function::byte_plus}, {converted.operands[0], plus});
}

ValueId KernelBuilder::literal(ir::Element value, DType dtype) {
  const ValueId id = intern(literal_of(value, dtype));
  if (is_integer(dtype)) affines_.emplace(id, Affine(value.whole()));
  return id;
}

ValueId KernelBuilder::converted(ValueId value, DType dtype) {
  const DType type = kernel_.values[value].type;
  return type == f32 && !is_integer(dtype) ? value : compute(ir::conversion(type, dtype), dtype, {value});
}

// Storing a padded copy of a stencil's input would leave the input itself to be computed again.
ir::NodeId KernelBuilder::shared_source(ir::NodeId node) const {
  const std::vector<ir::NodeId>& operands = graph_[node].operands;
  const auto is_constant = [&](ir::NodeId operand) { return graph_[operand].as<ir::Constant>() != nullptr; };
  if (!std::all_of(operands.begin() + 1, operands.end(), is_constant)) return node;
  const ir::NodeId source = graph_.under_views(operands[0]);
  return repeated_.contains(source) && ledger_.users(source).size() > 1 ? source : node;
}

ValueId KernelBuilder::look_through(ir::NodeId node, const Index& index, int depth) {
  const ir::NodeId operand = graph_[node].operands[0];
  const auto* window = graph_[node].as<ir::Window>();
  const std::optional<Index> operand_index = pull_index(graph_, node, index, axes_);
  if (!operand_index) throw Refusal{kNoCommonFactors, {{operand}}};
  const ValueId seen = value(operand, *operand_index, depth);
  if (window == nullptr || stays_inside(*window, graph_[node].shape, graph_[operand].shape)) return seen;
  const DType dtype = graph_[node].dtype;
  return pad(seen, {(*operand_index)[window->dim], graph_[operand].shape[window->dim]},
             literal_of(ir::element_of(dtype, window->fill), dtype));
}

ValueId KernelBuilder::pad(ValueId operand, const Bound& bound, const Literal& fill) {
  Pad padding{{}, fill};
  require(padding.bounds, bound, axes_);
  require_static(padding.bounds);
  if (padding.bounds.empty()) return operand;
  const Value& padded = kernel_.values[operand];
  if (padded.as<Load>() == nullptr || fill.bits != 0) return intern(std::move(padding), {operand});
  Load bounded = *padded.as<Load>();
  require(bounded.access.bounds, bound, axes_);
  return intern(std::move(bounded), padded.operands);
}

ValueId KernelBuilder::anchor_value(ir::NodeId node, const Index& index) {
  const std::string& origin = graph_[node].origin;
  const auto anchor = anchors_.find(node);
  if (anchor == anchors_.end()) throw Refusal{fmt::format("it waits for {} in a later launch", origin), {}};
  const std::optional<ValueId> result = anchor->second.value;
  if (!result) throw Refusal{fmt::format("the next launch finishes the statistics of {}", origin), {}};
  if (anchor->second.index != index) throw Refusal{fmt::format("it needs {} at other positions", origin), {}};
  return *result;
}

KernelBuilder::Factor KernelBuilder::factor(ir::NodeId node, const Index& index) const {
  const ir::Node& definition = graph_[node];
  if (const std::optional<Placement> placement = ledger_.find(node, Reader::product)) {
    Factor found{placement->access(index, definition.shape, axes_), {}};
    for (std::size_t dim = 0; dim < index.size(); ++dim) {
      found.sweeps.push_back({index[dim], definition.shape[dim], placement->stride(dim, definition.shape)});
    }
    return found;
  }
  ir::NodeId base = node;
  while (!ledger_.find(base, Reader::product) && is_view(graph_[base]) && !is_flip(graph_[base]))
    base = graph_[base].operands[0];
  if (!ledger_.find(base, Reader::product)) throw Refusal{kReadsMemory, {{base, Reader::product}}};

  const ir::NodeId operand = definition.operands[0];
  const std::optional<Index> operand_index = pull_index(graph_, node, index, axes_);
  if (!operand_index) throw Refusal{kNoCommonFactors, {{operand, Reader::product}}};
  Factor found = factor(operand, *operand_index);
  if (const auto* window = definition.as<ir::Window>()) {
    require(found.access.bounds, {(*operand_index)[window->dim], graph_[operand].shape[window->dim]}, axes_);
  }
  return found;
}

Index KernelBuilder::contract(ir::NodeId node, const Index& operand_index, MatmulMode default_mode, bool may_compute) {
  const auto& contract = std::get<ir::Contract>(graph_[node].primitive);
  const std::vector<ir::NodeId>& operands = graph_[node].operands;
  auto computed =
      may_compute && contract.computed ? computed_factor(operands[*contract.computed], operand_index) : std::nullopt;
  const auto factor_at = [&](int which) {
    return computed && contract.computed == which ? computed->first : factor(operands[which], operand_index);
  };
  Index index = operand_index;
  const Factor a = factor_at(0);
  kernel_.product = {.a = a.access,
                     .b = factor_at(1).access,
                     .depth = drop(index, contract.dims),
                     .mode = contract.mode.value_or(default_mode),
                     .sweeps = a.sweeps};
  if (computed) {
    computed->second.operand = contract.computed.value();
    kernel_.product->prologue = std::move(computed->second);
    kernel_.product->prologue->codes = codes_of(*kernel_.product, kernel_.axes);
  }
  anchors_[node] = {index, intern(Accumulator{})};
  return index;
}

bool KernelBuilder::add_sibling(ir::NodeId node, ir::NodeId first, const Index& operand_index) {
  const auto* contract = graph_[node].as<ir::Contract>();
  const auto& model = std::get<ir::Contract>(graph_[first].primitive);
  Product& product = kernel_.product.value();
  if (contract == nullptr || graph_[node].operands[0] != graph_[first].operands[0] || contract->dims != model.dims ||
      contract->mode != model.mode || contract->is_repeat || model.is_repeat || product.prologue)
    return false;
  const std::optional<Placement> placement = ledger_.find(graph_[node].operands[1], Reader::product);
  if (!placement) return false;
  const Access access = placement->access(operand_index, graph_[graph_[node].operands[1]].shape, axes_);
  const Affine shift = access.offset + product.b.offset * -1;
  const std::int64_t unit = kVectorBytes / product.element_bytes();
  if (shift.varies() != 0 || shift.alignment(unit) != unit || access.bounds != product.b.bounds ||
      access.array.aligned != product.b.array.aligned)
    return false;
  product.siblings.push_back(access);
  anchors_[node] = {anchors_.at(first).index,
                    intern(Accumulator{.sibling = static_cast<int>(product.siblings.size())})};
  return true;
}

Reduction KernelBuilder::reduction_of(ir::NodeId node, const Index& operand_index, ir::Statistic statistic,
                                      const std::vector<int>& dims) {
  const ir::NodeId operand = graph_[node].operands[0];
  Index index = operand_index;
  Reduction reduction;
  reduction.combiner = ir::combiner_of(statistic);
  reduction.operands = {value(operand, operand_index)};
  reduction.stage = kernel_.values[reduction.operands[0]].stage;
  reduction.type = kernel_.values[reduction.operands[0]].type;
  reduction.reduced = drop(index, dims);
  reduction.kept = varies(index);
  for (const int dim : dims) require(reduction.bounds, {operand_index[dim], graph_[operand].shape[dim]}, axes_);
  return reduction;
}

Index KernelBuilder::reduce(ir::NodeId node, const Index& operand_index, bool split) {
  const auto& reduce = std::get<ir::Reduce>(graph_[node].primitive);
  Reduction reduction = reduction_of(node, operand_index, reduce.statistic, reduce.dims);
  if (kernel_.attention && reduction.reduced != set_of(kernel_.attention->column_axes))
    throw Refusal{"attention summarises only the columns of a head", {}};
  reduction.is_split = split;
  Index index = operand_index;
  drop(index, reduce.dims);
  publish(node, share(std::move(reduction)), index);
  return index;
}

Index KernelBuilder::scan(ir::NodeId node, const Index& index) {
  if (kernel_.has_main_loop()) throw Refusal{"a scan needs its elements in order, which a product's tiles are not", {}};
  const auto& scan = std::get<ir::Scan>(graph_[node].primitive);
  if (runs_backwards(index[scan.dim])) throw Refusal{"it takes its elements in the other direction", {}};
  Reduction reduction = reduction_of(node, index, scan.statistic, {scan.dim});
  reduction.order = index[scan.dim].axes_by_stride();
  const int shared = share(reduction);
  reduction_nodes_[shared].push_back(node);
  anchors_[node] = {index, intern(Prefix{shared, scan.statistic}, reduction.operands)};
  return index;
}

Index KernelBuilder::merge(const PendingMerge& pending, const Index& index_with_parts) {
  const ir::Node& first = graph_[pending.nodes[0]];
  ir::Shape shape = first.shape;
  shape.emplace_back(pending.parts);
  Index index(index_with_parts.begin(), index_with_parts.end() - 1);

  Reduction reduction;
  reduction.combiner = ir::combiner_of(first.as<ir::Reduce>()->statistic);
  reduction.of_partials = true;
  reduction.type = pending.first_field.array.dtype;
  reduction.reduced = index_with_parts.back().varies();
  reduction.kept = varies(index);
  for (Placement field = pending.first_field; std::ssize(reduction.operands) < field_count(reduction.combiner);
       field.offset += pending.field_stride) {
    reduction.operands.push_back(intern(Load{field.access(index_with_parts, shape, axes_)}));
  }
  const int shared = share(std::move(reduction));
  for (const ir::NodeId node : pending.nodes) publish(node, shared, index);
  return index;
}

int KernelBuilder::share(Reduction reduction) {
  std::vector<Reduction>& all = kernel_.reductions;
  const auto twin = std::ranges::find(all, reduction);
  if (twin != all.end()) return static_cast<int>(twin - all.begin());
  all.push_back(std::move(reduction));
  reduction_nodes_.emplace_back();
  return static_cast<int>(all.size()) - 1;
}

void KernelBuilder::publish(ir::NodeId node, int reduction, const Index& index) {
  reduction_nodes_[reduction].push_back(node);
  Anchor& anchor = anchors_[node] = {index, std::nullopt};
  if (kernel_.reductions[reduction].is_split) return;
  anchor.value = intern(Result{reduction, graph_[node].as<ir::Reduce>()->statistic});
}

ValueId KernelBuilder::intern(Operation operation, std::vector<ValueId> operands) {
  const auto [entry, is_new] = interned_.try_emplace({operation, operands}, 0);
  if (is_new) {
    const bool is_anchor = std::holds_alternative<Result>(operation) || std::holds_alternative<Prefix>(operation) ||
                           std::holds_alternative<Accumulator>(operation);
    exclusive_.push_back(is_anchor || std::ranges::any_of(operands, [&](ValueId id) { return exclusive_[id]; }));
    instructions_ += instructions_of(operation);
    entry->second = kernel_.add(std::move(operation), std::move(operands));
  }
  return entry->second;
}

}  // namespace fusechain::plan
