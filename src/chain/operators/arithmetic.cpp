#include "chain/operators/table.hpp"
#include "ir/elements.hpp"

namespace fusechain::chain {
namespace {

Operator of_function(const ir::FunctionRow& row) {
  const Result result = row.offer == ir::Offer::any ? Result::floating : Result::number_input;
  std::vector<Parameter> operands = {input_operand(), {"other", Kind::operand}};
  operands.resize(row.arity);
  const Operator op = {
      row.name, operands, result, [&row](Call& c) {
        if (is_integer(c.dtype()))
          return row.function == Function::neg   ? 0.0 - c.input()
                 : row.function == Function::abs ? abs(c.input())
                                                 : c.input();
        return row.arity == 1 ? map(row.function, {c.input()}) : map(row.function, {c.input(), c["other"]});
      }};
  return row.offer == ir::Offer::rounding ? with_steps(op) : op;
}

Operator binary(std::string_view name, Result result, Expr (*formula)(const Expr&, const Expr&)) {
  return {name, {input_operand(), {"other", Kind::operand}}, result, [=](Call& c) {
            return formula(c.input(), c["other"]);
          }};
}

/// Whether it may have a value that `dtype` lacks.
bool is_wider(const Expr& x, DType dtype) {
  if (const std::optional<double> value = x.constant()) return ir::round_to(dtype, *value) != *value;
  return x.dtype() != dtype && x.dtype() != boolean;
}

/// A 16-bit tensor meets a number in its own dtype, as in PyTorch, or it could never equal 0.3.
Operator comparison(std::string_view name, Function function, bool is_reversed = false) {
  return {name, {input_operand(), {"other", Kind::operand}}, Result::mask, [=](Call& c) {
            const Expr a = c[is_reversed ? "other" : "input"];
            const Expr b = c[is_reversed ? "input" : "other"];
            const DType dtype = c.promoted_dtype();
            const bool narrows = ir::is_narrow_float(dtype) && (is_wider(a, dtype) || is_wider(b, dtype));
            return narrows ? map(function, {a.round(dtype), b.round(dtype)}) : map(function, {a, b});
          }};
}

Expr mask_argument(const Call& c, std::string_view name) {
  const Expr x = c[name];
  if (x.dtype() != boolean)
    throw InputError(fmt::format("'{}' must be bool, got {}", name, fusechain::to_string(x.dtype())));
  return x;
}

/// A mask holds only 0 and 1, inside a kernel too.
Expr saturated(const Call& c, const Expr& x) { return c.dtype() == boolean ? x.round(boolean) : x; }

Expr scaled_other(const Call& c) {
  const Expr alpha = c["alpha"];
  return c["other"] * (is_integer(c.dtype()) ? c.whole("alpha").as(c.dtype()) : alpha);
}

Expr add(Call& c) { return saturated(c, c.input() + scaled_other(c)); }

Expr sub(Call& c) {
  if (c.dtype() == boolean) throw InputError("cannot subtract bool from bool; cast one of them first");
  return c.input() - scaled_other(c);
}

Expr divisor(const Expr& b) {
  if (is_integer(b.dtype()) && b.constant() == 0) throw InputError("cannot divide an integer by zero");
  return b;
}

/// What `fmod` leaves, and whether rounding down gives a quotient one lower than its own.
std::pair<Expr, Expr> truncated_division(const Expr& a, const Expr& b) {
  const Expr left = map(Function::fmod, {a, divisor(b)});
  return {left, select(equal(left, 0.0), 0.0, not_equal(left < 0.0, b < 0.0))};
}

Expr fmod(const Expr& a, const Expr& b) { return truncated_division(a, b).first; }

Expr remainder(const Expr& a, const Expr& b) {
  const auto [left, is_above] = truncated_division(a, b);
  return select(is_above, left + b, left);
}

/// As in Python, it is consistent with the remainder, which the floor of a rounded quotient is not.
Expr floor_divide(const Expr& a, const Expr& b) {
  const auto [left, is_above] = truncated_division(a, b);
  if (is_integer(a.dtype())) return map(Function::whole_div, {a, b}) - is_above.as(a.dtype());
  const Expr quotient = map(Function::round, {(a - left) / b - is_above});
  const Expr signed_quotient = select(equal(b, 0.0), a / b, select(equal(quotient, 0.0), a / b * 0.0, quotient));
  return routed(signed_quotient, [&] { return quotient; });  // which is flat
}

std::optional<DType> of_a_quotient(const Call& c) {
  return c.has("rounding_mode") && is_integer(c.promoted_dtype()) ? std::optional(c.promoted_dtype()) : std::nullopt;
}

bool has_rounding_mode(const Step& step) { return !std::holds_alternative<None>(step.arguments.back()); }

Expr divide(Call& c) {
  const Expr a = c.input();
  const Expr b = c["other"];
  if (c.word("rounding_mode") == "floor") return floor_divide(a, b);
  if (!is_integer(c.dtype())) return c.has("rounding_mode") ? map(Function::trunc, {a / b}) : a / b;
  return map(Function::whole_div, {a, divisor(b)});
}

Expr power(Call& c) {
  const Expr exponent = c.fitting("exponent");
  if (is_integer(c.dtype()) && exponent.constant().value_or(0) < 0)
    throw InputError(fmt::format("an integer has no negative powers, got {}", exponent.constant().value()));
  return pow(c.input(), exponent);
}

/// On masks it is `on_masks`, if it takes them.
Operator bitwise(std::string_view name, Function function, std::optional<Function> on_masks) {
  return {name, {input_operand(), {"other", Kind::operand}}, Result::promoted, [=](Call& c) {
            if (is_integer(c.dtype())) return map(function, {c.input(), c["other"]});
            if (c.dtype() == boolean && on_masks) return map(*on_masks, {c.input(), c["other"]});
            throw InputError(
                fmt::format("needs integers{}, got {}", on_masks ? " or masks" : "", fusechain::to_string(c.dtype())));
          }};
}

Expr bitwise_not(Call& c) {
  if (is_integer(c.dtype())) return map(Function::bit_xor, {c.input(), -1});
  if (c.dtype() == boolean) return equal(c.input(), 0.0);
  throw InputError(fmt::format("needs an integer or a mask, got {}", fusechain::to_string(c.dtype())));
}

Expr clamp(Call& c) {
  if (!c.has("min") && !c.has("max")) throw InputError("needs 'min', 'max' or both");
  if (!c.has("max")) return at_least(c.input(), c.fitting("min"));
  if (!c.has("min")) return at_most(c.input(), c.fitting("max"));
  const Expr x = c.input();
  const Expr low = c.fitting("min");
  const Expr raised = at_least(x, low);
  const Expr high = c.fitting("max");
  // Below two equal bounds, PyTorch gives the gradient to neither.
  return at_most(routed(raised, [&] { return select(x < low, select(equal(low, high), 0.0, raised), raised); }), high);
}

}  // namespace

std::vector<Operator> arithmetic_operators() {
  using enum Result;
  using E = const Expr&;
  const std::vector<Parameter> scaled_pair = {input_operand(), {"other", Kind::operand}, {"alpha", Kind::scalar, 1.0}};
  const Parameter rounding = {"rounding_mode", Kind::word, None{}, {"trunc", "floor"}};
  std::vector<Operator> table = {
      {"add", scaled_pair, promoted, add},
      {"sub", scaled_pair, promoted, sub},
      binary("mul", promoted, [](E a, E b) { return a * b; }),
      with_steps(
          with_dtype(of_a_quotient, {"div", {input_operand(), {"other", Kind::operand}, rounding}, floating, divide}),
          has_rounding_mode),
      with_steps(binary("floor_divide", numeric, floor_divide)),
      with_steps(binary("remainder", numeric, remainder)),
      with_steps(binary("fmod", numeric, fmod)),
      bitwise("bitwise_and", Function::bit_and, Function::minimum),
      bitwise("bitwise_or", Function::bit_or, Function::maximum),
      bitwise("bitwise_xor", Function::bit_xor, Function::not_equal),
      bitwise("bitwise_left_shift", Function::shift_left, std::nullopt),
      bitwise("bitwise_right_shift", Function::shift_right, std::nullopt),
      {"bitwise_not", {input_tensor()}, like_input, bitwise_not},
      binary("minimum", promoted, minimum),
      binary("maximum", promoted, maximum),
      comparison("lt", Function::less),
      comparison("gt", Function::less, true),
      comparison("le", Function::less_equal),
      comparison("ge", Function::less_equal, true),
      comparison("eq", Function::equal),
      comparison("ne", Function::not_equal),
      {"square", {input_operand()}, numeric, [](Call& c) { return pow(c.input(), 2); }},
      {"reciprocal", {input_operand()}, floating, [](Call& c) { return 1 / c.input(); }},
      {"pow", {input_operand(), {"exponent", Kind::operand}}, numeric, power},
      {"clamp", {input_operand(), {"min", Kind::operand, None{}}, {"max", Kind::operand, None{}}}, promoted, clamp},
      {"where",
       {{"condition", Kind::tensor}, input_operand(), {"other", Kind::operand}},
       promoted,
       [](Call& c) { return select(mask_argument(c, "condition"), c.fitting("input"), c.fitting("other")); }},
      {"masked_fill",
       {input_tensor(), {"mask", Kind::tensor}, {"value", Kind::scalar}},
       like_input,
       [](Call& c) { return select(mask_argument(c, "mask"), saturated(c, c["value"]), c.input()); }},
      {"cast",
       {input_operand(), {"dtype", Kind::word, std::nullopt, ir::dtype_names()}},
       like_input,
       [](Call& c) { return c["input"].round(c.dtype()); }},
  };
  for (const ir::FunctionRow& row : ir::functions()) {
    if (row.offer != ir::Offer::internal) table.push_back(of_function(row));
  }
  return table;
}

}  // namespace fusechain::chain
