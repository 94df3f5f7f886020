#include "plan/kernel/bounding.hpp"

#include <algorithm>

namespace fusechain::plan {

using ir::Function;

bool is_mask(const Value& value) {
  using enum Function;
  if (const auto* load = value.as<Load>()) return load->access.array.dtype == boolean;
  const auto* apply = value.as<Apply>();
  if (apply == nullptr) return false;
  const Function function = ir::row_of(apply->function).stands_for.value_or(apply->function);
  return function == less || function == less_equal || function == equal || function == not_equal ||
         apply->dtype == boolean;
}

std::optional<std::string_view> bounds_of(const Apply& apply) {
  switch (ir::row_of(apply.function).stands_for.value_or(apply.function)) {
    case Function::add: return "{0} + {1}";
    case Function::sub: return "{0} + -{1}";
    case Function::mul: return "{0} * {1}";
    case Function::neg: return "-{0}";
    case Function::abs: return "greater({0}, -{0})";
    case Function::minimum: return "lesser({0}, {1})";
    case Function::maximum: return "greater({0}, {1})";
    case Function::less: return "is_less({0}, {1})";
    case Function::less_equal: return "is_at_most({0}, {1})";
    case Function::equal: return "is_equal({0}, {1})";
    case Function::not_equal: return "is_unequal({0}, {1})";
    case Function::select: return "choose({0}, {1}, {2})";
    case Function::to_float: return "{0}";
    default: return apply.dtype == boolean ? std::optional("is_unequal({0}, exactly(0))") : std::nullopt;
  }
}

std::vector<Bounding> boundings(const std::vector<Value>& values, const Axes& axes, const Attention& attention) {
  std::vector<Bounding> ways;
  std::vector<bool> is_cheap;  // bounded without evaluating anything
  for (const Value& value : values) {
    const auto* position = value.as<Position>();
    const auto* apply = value.as<Apply>();
    const bool is_linear = position != nullptr && spans(position->position, attention.row_axes, axes).size() <= 1 &&
                           spans(position->position, attention.key_axes, axes).size() <= 1;
    const bool is_composed = value.as<Literal>() != nullptr || (apply != nullptr && bounds_of(*apply));
    const bool is_one_sided =
        (value.varies & set_of(attention.row_axes)) == 0 || (value.varies & set_of(attention.key_axes)) == 0;
    is_cheap.push_back(is_linear || (is_composed && std::ranges::all_of(value.operands, [&](ValueId id) -> bool {
                                       return is_cheap[id];
                                     })));
    // A function of one mask is left to that mask's bounds, so that several such share its evaluation.
    const bool is_unary = is_composed && std::ranges::count_if(value.operands, [&](ValueId id) {
                                           return values[id].as<Literal>() == nullptr;
                                         }) == 1;
    const bool follows_mask =
        is_unary && std::ranges::any_of(value.operands, [&](ValueId id) { return is_mask(values[id]); });
    ways.push_back(is_linear                                            ? Bounding::corners
                   : is_cheap.back() || follows_mask                    ? Bounding::operands
                   : is_one_sided && value.as<Accumulator>() == nullptr ? Bounding::evaluated
                   : is_composed                                        ? Bounding::operands
                                                                        : Bounding::unknown);
  }
  return ways;
}

}  // namespace fusechain::plan
