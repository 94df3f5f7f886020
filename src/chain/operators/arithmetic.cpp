#include "chain/operators/table.hpp"
#include "ir/elements.hpp"

namespace fusechain::chain {
namespace {

Operator of_function(const ir::FunctionRow& row) {
  const Result result = row.offer == ir::Offer::to_float ? Result::floating : Result::float_input;
  std::vector<Parameter> operands = {input_operand(), {"other", Kind::operand}};
  operands.resize(row.arity);
  return {row.name, operands, result,
          [&row](Call& c) {
            return row.arity == 1 ? map(row.function, {c.input()}) : map(row.function, {c.input(), c["other"]});
          },
          row.offer == ir::Offer::to_whole};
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

Expr add(Call& c) { return saturated(c, c.input() + c["other"] * c["alpha"]); }

Expr sub(Call& c) {
  if (c.dtype() == boolean) throw InputError("cannot subtract bool from bool; cast one of them first");
  return c.input() - c["other"] * c["alpha"];
}

Expr clamp(Call& c) {
  if (!c.has("min") && !c.has("max")) throw InputError("needs 'min', 'max' or both");
  const Expr raised = c.has("min") ? maximum(c.input(), c["min"]) : c.input();
  return c.has("max") ? minimum(raised, c["max"]) : raised;
}

}  // namespace

std::vector<Operator> arithmetic_operators() {
  using enum Result;
  using E = const Expr&;
  const std::vector<Parameter> scaled_pair = {input_operand(), {"other", Kind::operand}, {"alpha", Kind::scalar, 1.0}};
  std::vector<Operator> table = {
      {"add", scaled_pair, promoted, add},
      {"sub", scaled_pair, promoted, sub},
      binary("mul", promoted, [](E a, E b) { return a * b; }),
      binary("div", floating, [](E a, E b) { return a / b; }),
      binary("minimum", promoted, minimum),
      binary("maximum", promoted, maximum),
      comparison("lt", Function::less),
      comparison("gt", Function::less, true),
      comparison("le", Function::less_equal),
      comparison("ge", Function::less_equal, true),
      comparison("eq", Function::equal),
      comparison("ne", Function::not_equal),
      {"square", {input_operand()}, floating, [](Call& c) { return pow(c.input(), 2); }},
      {"reciprocal", {input_operand()}, floating, [](Call& c) { return 1 / c.input(); }},
      {"pow",
       {input_operand(), {"exponent", Kind::operand}},
       floating,
       [](Call& c) { return pow(c.input(), c["exponent"]); }},
      {"clamp", {input_operand(), {"min", Kind::operand, None{}}, {"max", Kind::operand, None{}}}, promoted, clamp},
      {"where",
       {{"condition", Kind::tensor}, input_operand(), {"other", Kind::operand}},
       promoted,
       [](Call& c) { return select(mask_argument(c, "condition"), c["input"], c["other"]); }},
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
