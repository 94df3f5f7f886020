#include "chain/call.hpp"

#include <algorithm>
#include <limits>
#include <optional>
#include <stdexcept>

#include <fmt/core.h>

#include "chain/operator.hpp"
#include "ir/extents.hpp"
#include "ir/layout.hpp"

namespace fusechain::chain {
namespace {

int wrap_dim(std::string_view name, std::int64_t dim, int rank) {
  const int bound = std::max(rank, 1);
  if (dim < -bound || dim >= bound) {
    throw InputError(fmt::format("'{}' must be from {} to {}, got {}", name, -bound, bound - 1, dim));
  }
  return static_cast<int>(dim < 0 ? dim + bound : dim);
}

}  // namespace

Call::Call(ir::Graph& graph, const Step& step, std::vector<Lowered>& values, const Extents& extents,
           bool rounds_numbers)
    : graph_(graph),
      step_(step),
      values_(values),
      extents_(extents),
      rounds_numbers_(rounds_numbers),
      dtype_(result_dtype()) {}

Lowered Call::lower() {
  bool is_number = !has("dtype");
  for (std::size_t i = 0; i < step_.arguments.size(); ++i) {
    const Lowered* value = lowered(step_.arguments[i]);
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
  const bool is_literal = result.rank() == 0 && result.constant().has_value();
  const ir::NodeId node = is_literal ? graph_.constant(*result.constant(), {}, dtype_) : retype(result.node(), dtype_);
  return {node, is_number && result.rank() == 0 && dtype_ == f32};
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
  return value != nullptr ? &values_[static_cast<std::size_t>(value->index)] : nullptr;
}

bool Call::has(std::string_view name) const {
  const Argument* found = find(name);
  return found != nullptr && !std::holds_alternative<None>(*found);
}

Expr Call::input() const {
  const Expr x = (*this)[step_.op->parameters[0].name];
  // Widening changes no value, and so needs no node.
  return has("dtype") && dtype_ != f32 && dtype_ != x.dtype() ? x.round(dtype_) : x;
}

Expr Call::operator[](std::string_view name) const {
  const Lowered* value = lowered(argument(name));
  const Expr x(graph_, value != nullptr ? value->node : graph_.constant(number(name), {}, f32));
  return rounds_numbers_ && (value == nullptr || value->is_number) ? x.round(f32) : x;
}

Expr Call::shaped(std::string_view name, const Shape& shape) const {
  const Expr x = (*this)[name];
  if (x.shape() != shape) {
    throw InputError(
        fmt::format("'{}' must have the shape {}, got {}", name, ir::format_list(shape), ir::format_list(x.shape())));
  }
  return x;
}

double Call::number(std::string_view name) const { return std::get<double>(argument(name)); }

std::int64_t Call::integer(std::string_view name) const { return static_cast<std::int64_t>(number(name)); }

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
  const int slot = target->slot;
  const ir::GraphInput& input = graph_.inputs[static_cast<std::size_t>(slot)];
  const ir::Spec& spec = input.spec;
  if (input.is_constant)
    throw InputError(fmt::format("'{}' is updated in place, so '{}' cannot be constant", name, input.name));
  if (spec.dtype == boolean || ir::may_overlap_itself(spec)) {
    throw InputError(fmt::format("'{}' is updated in place, so it must be floating and not overlap itself, got {}",
                                 name, fusechain::to_string(spec.exact())));
  }
  target->node = retype(value.node(), spec.dtype);
  std::erase_if(graph_.updates, [&](const ir::Update& earlier) { return earlier.slot == slot; });
  graph_.updates.push_back({slot, target->node});
}

DType Call::promoted_dtype() const {
  // Floating operands with dimensions decide; else those without; else a number makes it f32.
  std::optional<DType> dimensioned;
  std::optional<DType> dimensionless;
  bool has_number = false;
  for (std::size_t i = 0; i < step_.arguments.size(); ++i) {
    const Argument& operand = step_.arguments[i];
    if ((i > 0 && step_.op->parameters[i].kind != Kind::operand) || std::holds_alternative<None>(operand)) continue;
    const Lowered* value = lowered(operand);
    if (value == nullptr || value->is_number) {
      has_number = true;
    } else if (const ir::Node& node = graph_[value->node]; node.dtype != boolean) {
      std::optional<DType>& widest = node.shape.empty() ? dimensionless : dimensioned;
      widest = widest.value_or(node.dtype) == node.dtype ? node.dtype : f32;
    }
  }
  return dimensioned.value_or(dimensionless.value_or(has_number ? f32 : boolean));
}

DType Call::result_dtype() const {
  if (has("dtype")) return parse_dtype(word("dtype"));
  const Lowered* first = lowered(step_.arguments[0]);
  const DType input = first != nullptr ? graph_[first->node].dtype : f32;
  switch (step_.op->result) {
    case Result::promoted: return promoted_dtype();
    case Result::floating: return promoted_dtype() == boolean ? f32 : promoted_dtype();
    case Result::mask: return boolean;
    case Result::float_input:
      if (input == boolean) throw InputError("the input must be f32, f16 or bf16, got bool; cast it first");
      break;
    case Result::like_input: break;
  }
  return input;
}

/// Rebuilds the operator's last Map, Reduce or Scan, and the reshapes and expands after it, with another dtype.
ir::NodeId Call::retype(ir::NodeId id, DType dtype) const {
  const ir::Node node = graph_[id];
  if (node.dtype == dtype) return id;
  const bool is_argument = std::any_of(step_.arguments.begin(), step_.arguments.end(), [&](const Argument& argument) {
    const Lowered* value = lowered(argument);
    return value != nullptr && value->node == id;
  });
  if (!is_argument) {
    if (const auto* view = node.as<ir::View>()) {
      if (view->kind == ir::View::Kind::reshape) return graph_.reshape(retype(node.operands[0], dtype), node.shape);
      if (view->kind == ir::View::Kind::expand) return graph_.expand(retype(node.operands[0], dtype), node.shape);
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
