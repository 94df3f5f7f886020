// Each formula is cheap on a GPU and keeps float32's relative accuracy at large and small arguments.
#include <numbers>

#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

Operator activation(std::string_view name, Expr (*formula)(const Expr&), Result result = Result::float_input) {
  return {name, {input_operand()}, result, [=](Call& c) { return formula(c.input()); }};
}

Operator activation(std::string_view name, std::vector<Parameter> options, Expr (*formula)(const Expr&, const Call&)) {
  options.insert(options.begin(), input_operand());
  return {name, std::move(options), Result::float_input, [=](Call& c) { return formula(c.input(), c); }};
}

/// Flat from the limits on.
Expr limit(const Expr& x, const Expr& low, const Expr& high) {
  const auto reaches = [](const Expr& a, const Expr& b) { return map(Function::less_equal, {a, b}); };
  return routed(minimum(maximum(x, low), high),
                [&] { return select(reaches(high, x), high, select(reaches(x, low), low, x)); });
}

/// Its gradient follows from its result, which a backward pass usually keeps anyway.
Expr relu(Call& c) {
  const Expr y = c.as_result(maximum(c.input(), 0));
  return routed(y, [&] { return select(map(Function::less_equal, {y, 0.0}), 0.0, c.input()); });
}

/// `x` where `condition` holds, and else a `formula` of it, whose slope may be infinite where it does not count.
Expr either(const Expr& condition, const Expr& x, const Expr& argument,
            const std::function<Expr(const Expr&)>& formula) {
  return routed(select(condition, x, formula(argument)),
                [&] { return select(condition, x, formula(select(condition, 0.0, argument))); });
}

Expr elu(const Expr& x, const Expr& alpha) {
  return either(x > 0, x, x, [&](const Expr& low) { return map(Function::expm1, {low}) * alpha; });
}

Expr hardsigmoid(const Expr& x) { return limit(x + 3, 0, 6) * (1.0 / 6); }

Expr gelu(const Expr& x, const Call& c) {
  if (c.word("approximate") == "none") return x * map(Function::normal_cdf, {x});
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
  constexpr double kSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * (x * x * (kSlope * 0.044715) + kSlope));
}

Expr mish(const Expr& x) {
  // tanh(log(1 + e)) is n / (n + 2). From 20 on that is 1 even in float64, and n must not overflow.
  const Expr e = fast_exp(minimum(x, 20));
  const Expr n = e * (e + 2);
  return x * fast_div(n, n + 2);
}

Expr softplus(const Expr& x, const Call& c) {
  const Expr scaled = x * c["beta"];
  return either(scaled > c["threshold"], x, scaled,
                [&](const Expr& low) { return fast_div(map(Function::log1p, {fast_exp(low)}), c["beta"]); });
}

Expr hardtanh(const Expr& x, const Call& c) {
  const std::optional<double> low = c["min_val"].constant();
  const std::optional<double> high = c["max_val"].constant();
  if (low && high && *low > *high) {
    throw InputError(fmt::format("'min_val' must not exceed 'max_val', got {} and {}", *low, *high));
  }
  return limit(x, c["min_val"], c["max_val"]);
}

}  // namespace

std::vector<Operator> activation_operators() {
  using E = const Expr&;
  return {
      {"relu", {input_operand()}, Result::number_input, relu},
      activation(
          "relu6", [](E x) { return limit(x, 0, 6); }, Result::number_input),
      activation("selu", [](E x) { return elu(x, 1.6732632423543772) * 1.0507009873554805; }),
      activation("silu", [](E x) { return x * sigmoid(x); }),
      activation("mish", mish),
      activation("softsign", [](E x) { return fast_div(x, abs(x) + 1); }),
      activation("hardsigmoid", hardsigmoid),
      activation("hardswish", [](E x) { return x * hardsigmoid(x); }),
      activation("leaky_relu", {{"negative_slope", Kind::scalar, 0.01}},
                 [](E x, const Call& c) { return select(x > 0, x, x * c["negative_slope"]); }),
      activation("elu", {{"alpha", Kind::scalar, 1.0}}, [](E x, const Call& c) { return elu(x, c["alpha"]); }),
      activation("gelu", {{"approximate", Kind::word, std::string("none"), {"none", "tanh"}}}, gelu),
      activation("softplus", {{"beta", Kind::scalar, 1.0}, {"threshold", Kind::scalar, 20.0}}, softplus),
      activation("hardtanh", {{"min_val", Kind::scalar, -1.0}, {"max_val", Kind::scalar, 1.0}}, hardtanh),
  };
}

}  // namespace fusechain::chain
