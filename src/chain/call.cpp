#include "chain/call.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>
#include <stdexcept>

#include <fmt/core.h>

#include "chain/operator.hpp"
#include "ir/extents.hpp"
#include "ir/layout.hpp"

namespace fusechain::chain {

int wrap_dim(std::string_view name, std::int64_t dim, int rank) {
  const int bound = std::max(rank, 1);
  if (dim < -bound || dim >= bound) {
    throw InputError(fmt::format("'{}' must be from {} to {}, got {}", name, -bound, bound - 1, dim));
  }
  return static_cast<int>(dim < 0 ? dim + bound : dim);
}

Lowered& Progress::present(ValueId id) {
  Lowered& value = values[static_cast<std::size_t>(id.index)];
  if (!value.viewed || graph[value.node].as<ir::Constant>() != nullptr) return value;
  if (const Lowered& input = values[value.viewed->index]; input.is_written && input.node != value.base) {
    value.node = viewed_alike(value, input.node);
    value.base = input.node;
  }
  return value;
}

ir::NodeId Progress::viewed_alike(const Lowered& view, ir::NodeId whole) {
  std::vector<ir::Node> views;
  for (ir::NodeId id = view.node; id != view.base && is_view(graph[id]); id = graph[id].operands[0])
    views.push_back(graph[id]);
  std::ranges::reverse(views);
  for (const ir::Node& each : views)
    whole = graph.intern({each.primitive, {whole}, each.shape, graph[whole].dtype, each.origin});
  return whole;
}

Call::Call(Progress& progress, const Step& step, const Extents& extents, bool rounds_numbers)
    : progress_(progress), step_(step), extents_(extents), rounds_numbers_(rounds_numbers), dtype_(stored_dtype()) {}

Lowered Call::lower() {
  bool is_number = !has("dtype");
  for (std::size_t i = 0; i < step_.arguments.size(); ++i) {
    const Lowered* value = lowered(step_.arguments[i]);
    is_number = is_number && !std::holds_alternative<Values>(step_.arguments[i]);
    if (value == nullptr) continue;
    is_number = is_number && value->is_number;
    const Parameter& parameter = step_.op->parameters[i];
    if (const Shape& shape = graph_[value->node].shape; parameter.kind == Kind::scalar && !shape.empty()) {
      throw InputError(fmt::format("'{}' must be a number or a scalar, got a tensor of shape {}", parameter.name,
                                   ir::format_list(shape)));
    }
  }
  const Expr result = step_.op->lower(*this);
  if (result.shape().size() > Dims::kMaxRank) {
    throw InputError(
        fmt::format("a tensor has at most {} dimensions, but the result has {}", Dims::kMaxRank, result.rank()));
  }
  const bool is_literal = result.rank() == 0 && result.constant() && !is_integer(result.dtype());
  const ir::NodeId node = is_literal ? graph_.constant(*result.constant(), {}, dtype_) : retype(result.node(), dtype_);
  const Lowered* source = step_.op->result == Result::view ? lowered(step_.arguments[0]) : nullptr;
  if (source == nullptr || !source->viewed) return {node, is_number && result.rank() == 0 && dtype_ == f32};
  return {
      .node = node, .viewed = source->viewed, .base = step_.op->writes_in_place ? viewed_input().node() : source->base};
}

Expr Call::gradient_of(std::string_view name, const std::vector<Seed>& seeds) {
  const auto [entry, is_new] = progress_.gradients.try_emplace(seeds);
  if (is_new) {
    std::vector<ir::NodeId> wanted;
    for (const auto& [value, node] : progress_.differentiated) wanted.push_back(node);
    entry->second = add_gradients(graph_, seeds, wanted);
    graph_.set_origin(std::string(step_.op->name));
  }
  const auto found = entry->second.find(progress_.differentiated.at(std::get<ValueId>(argument(name)).index));
  return found != entry->second.end() ? Expr(graph_, found->second) : given(name).full(given(name).shape(), 0, dtype_);
}

int Call::which_of(std::int64_t count) const {
  if (count != step_.results) {
    throw InputError(fmt::format("has {} result{} here, but {} named{}", count, count == 1 ? "" : "s",
                                 step_.results == 1 ? "1 is" : fmt::format("{} are", step_.results),
                                 step_.results == 1 ? ": write a name for each, as in a, b = x -> chunk(2)" : ""));
  }
  return step_.result;
}

const Argument* Call::find(std::string_view name) const {
  for (std::size_t i = 0; i < step_.arguments.size(); ++i) {
    if (step_.op->parameters[i].name == name) return &step_.arguments[i];
  }
  return nullptr;
}

const Argument& Call::argument(std::string_view name) const {
  if (const Argument* found = find(name)) return *found;
  throw std::logic_error(fmt::format("{} has no parameter '{}'", step_.op->name, name));
}

Lowered* Call::lowered(const Argument& argument) const {
  const auto* value = std::get_if<ValueId>(&argument);
  return value != nullptr ? &progress_.present(*value) : nullptr;
}

bool Call::has(std::string_view name) const {
  const Argument* found = find(name);
  return found != nullptr && !std::holds_alternative<None>(*found);
}

Expr Call::input() const {
  const Expr x = in_working_type((*this)[step_.op->parameters[0].name]);
  // Widening changes no value, and so needs no node.
  return has("dtype") && dtype_ != f32 && dtype_ != x.dtype() ? x.round(dtype_) : x;
}

Expr Call::given(std::string_view name) const {
  if (const Lowered* value = lowered(argument(name))) return {graph_, value->node};
  if (const auto* whole = std::get_if<std::int64_t>(&argument(name))) return {graph_, graph_.count(*whole, int64)};
  return {graph_, word(name).empty() ? graph_.constant(number(name), {}, f32) : graph_.count(extents(name)[0], int64)};
}

DType Call::working_dtype() const { return step_.op->result == Result::mask ? promoted_dtype() : dtype_; }

Expr Call::in_working_type(const Expr& x) const {
  return is_integer(working_dtype()) ? x.as(working_dtype()) : is_integer(x.dtype()) ? x.as(f32) : x;
}

Expr Call::operator[](std::string_view name) const {
  const Kind kind = std::ranges::find(step_.op->parameters, name, &Parameter::name)->kind;
  const Lowered* value = lowered(argument(name));
  Expr x = given(name);
  if (kind == Kind::scalar) require_fit(name);
  if (kind == Kind::tensor) return rounds_numbers_ && value->is_number ? x.round(f32) : x;
  if (is_integer(working_dtype())) return x.as(working_dtype());
  if (value == nullptr && x.constant()) x = x.full({}, *x.constant());
  return rounds_numbers_ && (value == nullptr || value->is_number) ? x.round(f32) : in_working_type(x);
}

void Call::require_fit(std::string_view name) const {
  if (lowered(argument(name)) != nullptr || !is_integer(dtype_)) return;
  // As in PyTorch, a negative number may wrap around to an unsigned dtype.
  const double wanted = std::trunc(dtype_ == uint8 ? std::abs(number(name)) : number(name));
  if (ir::round_to(dtype_, wanted) != wanted)
    throw InputError(fmt::format("'{}' must fit {}, got {}", name, fusechain::to_string(dtype_), number(name)));
}

Expr Call::fitting(std::string_view name) const {
  require_fit(name);
  return (*this)[name];
}

Expr Call::whole(std::string_view name) const {
  const Expr x = given(name);
  if (is_integer(x.dtype())) return x;
  if (lowered(argument(name)) == nullptr && std::fmod(number(name), 1) == 0) return x.full({}, number(name), int64);
  throw InputError(fmt::format("'{}' must have an integer dtype, got {}", name, fusechain::to_string(x.dtype())));
}

std::vector<std::optional<Expr>> Call::tensors(std::string_view name) const {
  if (lowered(argument(name)) != nullptr) return {given(name)};
  std::vector<std::optional<Expr>> list;
  for (const std::optional<ValueId>& item : std::get<Values>(argument(name)))
    list.push_back(item ? std::optional(Expr(graph_, lowered(*item)->node)) : std::nullopt);
  return list;
}

Expr Call::shaped(std::string_view name, const Shape& shape) const {
  const Expr x = (*this)[name];
  if (x.shape() != shape) {
    throw InputError(
        fmt::format("'{}' must have the shape {}, got {}", name, ir::format_list(shape), ir::format_list(x.shape())));
  }
  return x;
}

double Call::number(std::string_view name) const {
  const auto* whole = std::get_if<std::int64_t>(&argument(name));
  return whole != nullptr ? static_cast<double>(*whole) : std::get<double>(argument(name));
}

Numbers Call::numbers(std::string_view name) const {
  if (const auto* list = std::get_if<Numbers>(&argument(name))) return *list;
  if (const auto* list = std::get_if<Integers>(&argument(name))) return {list->begin(), list->end()};
  return {number(name)};
}

std::int64_t Call::integer(std::string_view name) const {
  const auto* whole = std::get_if<std::int64_t>(&argument(name));
  return whole != nullptr ? *whole : static_cast<std::int64_t>(number(name));
}

Integers Call::integers(std::string_view name) const {
  if (const auto* list = std::get_if<Integers>(&argument(name))) return *list;
  return has(name) ? Integers{integer(name)} : Integers{};
}

Shape Call::extents(std::string_view name) const {
  if (word(name).empty()) return ir::sizes_of(integers(name));
  Shape sizes;
  for (const Formula& formula : parse_formulas(word(name))) sizes.push_back(formula.value(extents_));
  return sizes;
}

bool Call::flag(std::string_view name) const { return std::get<bool>(argument(name)); }

std::string_view Call::word(std::string_view name) const {
  const auto* word = std::get_if<std::string>(&argument(name));
  return word != nullptr ? std::string_view(*word) : std::string_view();
}

int Call::dim(std::string_view name, int rank) const { return wrap_dim(name, integer(name), rank); }

std::vector<int> Call::dims(std::string_view name, int rank) const {
  std::vector<int> dims;
  for (const std::int64_t given : integers(name)) {
    const int dim = wrap_dim(name, given, rank);
    if (std::find(dims.begin(), dims.end(), dim) != dims.end()) {
      throw InputError(fmt::format("'{}' names dimension {} twice in {}", name, dim, ir::format_list(integers(name))));
    }
    dims.push_back(dim);
  }
  return dims;
}

std::vector<int> Call::reduced_dims(std::string_view name, int rank) const {
  std::vector<int> reduced = dims(name, rank);
  if (reduced.empty() || rank == 0) return dim_range(0, rank);
  std::sort(reduced.begin(), reduced.end());
  return reduced;
}

Integers Call::sizes(std::string_view name, int count, std::int64_t least) const {
  // With this bound the product of two sizes cannot overflow.
  constexpr std::int64_t kMost = std::numeric_limits<std::int32_t>::max();
  Integers sizes = integers(name);
  if (sizes.size() == 1) sizes = Integers(static_cast<std::size_t>(count), sizes[0]);
  if (std::ssize(sizes) != count) {
    throw InputError(fmt::format("'{}' must be one integer, or one for each of the {} spatial dimensions, got {}", name,
                                 count, ir::format_list(sizes)));
  }
  for (const std::int64_t size : sizes) {
    if (size < least || size > kMost) {
      throw InputError(fmt::format("'{}' must be from {} to {}, got {}", name, least, kMost, size));
    }
  }
  return sizes;
}

void Call::update(std::string_view name, const Expr& value) {
  Lowered* target = lowered(argument(name));
  if (target == nullptr || target->slot < 0) {
    throw InputError(fmt::format("'{}' is updated in place, so it must be an input, not a computed value", name));
  }
  if (const DType dtype = graph_[target->node].dtype; dtype == boolean || is_integer(dtype))
    throw InputError(
        fmt::format("'{}' is updated in place, so it must be floating, got {}", name, fusechain::to_string(dtype)));
  update(name, *target, value);
}

void Call::update(std::string_view name, Lowered& target, const Expr& value) {
  const ir::GraphInput& input = graph_.inputs[static_cast<std::size_t>(target.slot)];
  if (input.is_constant)
    throw InputError(fmt::format("'{}' is updated in place, so '{}' cannot be constant", name, input.name));
  if (ir::may_overlap_itself(input.spec)) {
    throw InputError(fmt::format("'{}' is updated in place, so it must not overlap itself, got {}", name,
                                 fusechain::to_string(input.spec.exact())));
  }
  target.node = target.base = retype(value.node(), input.spec.dtype);
  std::erase_if(graph_.updates, [&](const ir::Update& earlier) { return earlier.slot == target.slot; });
  graph_.updates.push_back({target.slot, target.node});
}

const Lowered& Call::written_view() const {
  const Lowered& view = *lowered(step_.arguments[0]);
  if (!view.viewed) throw InputError("it writes in place, so it needs an input or a view of one, not a computed value");
  return view;
}

Expr Call::viewed_input() const { return {graph_, lowered(written_view().viewed.value())->node}; }

Expr Call::viewed_alike(const Expr& whole) const {
  const Lowered& view = written_view();
  for (ir::NodeId id = view.node; id != view.base; id = graph_[id].operands[0]) {
    if (graph_[id].as<ir::View>() == nullptr) throw InputError("cannot write through this view of a running statistic");
    if (graph_[id].as<ir::View>()->kind == ir::View::Kind::expand)
      throw InputError("cannot write to an expanded view, whose elements share their memory");
  }
  return {graph_, progress_.viewed_alike(view, whole.node())};
}

Expr Call::update_viewed_input(const Expr& whole) {
  const Expr view = viewed_alike(whole);
  Lowered& input = *lowered(written_view().viewed.value());
  update("input", input, whole);
  input.is_written = true;
  return view;
}

DType Call::promoted_dtype() const {
  // Tensors with dimensions, those without, and numbers. A later one counts only if it is of a higher kind.
  std::array<DType, 3> ranks = {boolean, boolean, boolean};
  for (std::size_t i = 0; i < step_.arguments.size(); ++i) {
    const Argument& operand = step_.arguments[i];
    if ((i > 0 && !decides_dtype(step_.op->parameters[i].kind)) || std::holds_alternative<None>(operand)) continue;
    if (values_in(operand).empty()) ranks[2] = promote(ranks[2], std::holds_alternative<double>(operand) ? f32 : int64);
    for (const ValueId id : values_in(operand)) {
      const ir::Node& node = graph_[lowered(id)->node];
      DType& rank = ranks[lowered(id)->is_number ? 2 : node.shape.empty() ? 1 : 0];
      rank = promote(rank, node.dtype);
    }
  }
  const auto kind = [](DType dtype) { return dtype == boolean ? 0 : is_integer(dtype) ? 1 : 2; };
  const DType tensors = kind(ranks[1]) > kind(ranks[0]) ? ranks[1] : ranks[0];
  if (kind(ranks[2]) <= kind(tensors)) return tensors;
  // A mask with a number gives f32: numbers make no integers of their own accord.
  return step_.op->parameters[0].kind == Kind::quantity ? ranks[2] : f32;
}

// An 8-bit float is for storage: what is computed from it, rather than picked or moved, is f32.
DType Call::stored_dtype() const {
  const Result result = step_.op->result;
  const bool keeps_it = has("dtype") || result == Result::view || result == Result::like_input ||
                        step_.op->parameters[0].kind == Kind::tensors;
  const DType dtype = result_dtype();
  return ir::is_float8(dtype) && !keeps_it ? f32 : dtype;
}

DType Call::result_dtype() const {
  const Result result = step_.op->result;
  const Lowered* first = lowered(step_.arguments[0]);
  const DType input = has("dtype") ? parse_dtype(word("dtype")) : first != nullptr ? graph_[first->node].dtype : f32;
  const bool is_floating = ir::is_floating(input);
  if ((result == Result::float_input && !is_floating) || (result == Result::number_input && input == boolean)) {
    throw InputError(fmt::format("{} must be f32, f16{}, got {}{}", has("dtype") ? "'dtype'" : "the input",
                                 result == Result::float_input ? " or bf16" : ", bf16 or an integer",
                                 fusechain::to_string(input), has("dtype") ? "" : "; cast it first"));
  }
  if (has("dtype")) return input;
  if (const std::optional<DType> own = step_.op->dtype_of != nullptr ? step_.op->dtype_of(*this) : std::nullopt)
    return *own;
  switch (result) {
    case Result::promoted: return promoted_dtype();
    case Result::numeric: return promoted_dtype() == boolean ? f32 : promoted_dtype();
    case Result::floating: return promoted_dtype() == boolean || is_integer(promoted_dtype()) ? f32 : promoted_dtype();
    case Result::accumulated: return is_floating ? input : int64;
    case Result::mask: return boolean;
    default: return input;
  }
}

/// Rebuilds the operator's last Map, Reduce or Scan, and the reshapes and expands after it, with another dtype.
ir::NodeId Call::retype(ir::NodeId id, DType dtype) const {
  const ir::Node node = graph_[id];
  if (node.dtype == dtype) return id;
  if (is_integer(node.dtype) || is_integer(dtype)) return Expr(graph_, id).as(dtype).node();
  const bool is_argument = std::any_of(step_.arguments.begin(), step_.arguments.end(), [&](const Argument& argument) {
    const Lowered* value = lowered(argument);
    return value != nullptr && value->node == id;
  });
  if (!is_argument) {
    if (const auto* view = node.as<ir::View>()) {
      if (view->kind == ir::View::Kind::reshape) return graph_.reshape(retype(node.operands[0], dtype), node.shape);
      if (view->kind == ir::View::Kind::expand) return graph_.expand(retype(node.operands[0], dtype), node.shape);
    } else if (node.as<ir::Route>() != nullptr) {
      return routed({graph_, retype(node.operands[0], dtype)}, [&] { return Expr(graph_, node.operands[1]); }).node();
    } else if (const auto* reduce = node.as<ir::Reduce>()) {
      return graph_.reduce(reduce->statistic, node.operands[0], reduce->dims, dtype);
    } else if (const auto* scan = node.as<ir::Scan>()) {
      return graph_.scan(scan->statistic, node.operands[0], scan->dim, dtype);
    } else if (const auto* map = node.as<ir::Map>(); map != nullptr && map->function != Function::round_to) {
      return graph_.map(map->function, node.operands, dtype);
    }
  }
  return graph_.map(Function::identity, {id}, dtype);
}

}  // namespace fusechain::chain
