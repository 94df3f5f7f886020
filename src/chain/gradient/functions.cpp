// The derivatives of the scalar functions and of the statistics, with PyTorch's choices at kinks and ties.
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "chain/gradient/adjoints.hpp"
#include "chain/operators/selection.hpp"
#include "ir/elements.hpp"

namespace fusechain::chain {
namespace {

using std::numbers::inv_sqrtpi, std::numbers::ln10, std::numbers::ln2, std::numbers::sqrt2;

Expr negated(const Expr& x) { return map(Function::neg, {x}); }
Expr exp(const Expr& x) { return map(Function::exp, {x}); }

/// A function without a derivative below must be one of these, so that a new one cannot get zeros by oversight.
std::nullopt_t flat(Function function) {
  using enum Function;
  constexpr std::array kFlat = {floor, ceil, round, trunc, less, less_equal, equal, not_equal};
  if (std::ranges::count(kFlat, function) == 0)
    throw std::logic_error(std::string(ir::row_of(function).name) + " has no derivative");
  return std::nullopt;
}

/// `r` is the result.
std::optional<Expr> unary_adjoint(Function function, const Expr& x, const Expr& r, const Expr& dy) {
  switch (function) {
    case Function::identity:
    case Function::round_to: return dy;
    case Function::neg: return negated(dy);
    case Function::abs: return dy * ((x > 0.0) - (x < 0.0));
    case Function::sqrt: return dy / (r * 2);
    case Function::fast_sqrt: return select(equal(r, 0.0), 0.0, fast_div(dy, r * 2));  // as a norm's at zero
    case Function::rsqrt: return dy * (r * r * r * -0.5);
    case Function::exp:
    case Function::fast_exp: return dy * r;
    case Function::exp2: return dy * (r * ln2);
    case Function::expm1: return dy * exp(x);
    case Function::log: return dy / x;
    case Function::log2: return dy / (x * ln2);
    case Function::log10: return dy / (x * ln10);
    case Function::log1p: return dy / (x + 1);
    case Function::erf: return dy * (exp(negated(x * x)) * (2 * inv_sqrtpi));
    case Function::normal_cdf: return dy * (fast_exp(x * x * -0.5) * (inv_sqrtpi / sqrt2));
    case Function::sin: return dy * map(Function::cos, {x});
    case Function::cos: return dy * negated(map(Function::sin, {x}));
    case Function::tan: return dy * (r * r + 1);
    case Function::sinh: return dy * map(Function::cosh, {x});
    case Function::cosh: return dy * map(Function::sinh, {x});
    case Function::tanh: return dy * (1 - r * r);
    case Function::sigmoid: return dy * (r * (1 - r));
    default: return flat(function);
  }
}

std::optional<Expr> binary_adjoint(Function function, const Expr& x, const Expr& y, const Expr& r, const Expr& dy,
                                   bool of_x) {
  const Expr own = of_x ? x : y;
  const Expr other = of_x ? y : x;
  switch (function) {
    case Function::add: return dy;
    case Function::sub: return of_x ? dy : negated(dy);
    case Function::mul: return dy * other;
    case Function::div:
    case Function::short_div:
    case Function::fast_div: return of_x ? map(function, {dy, y}) : dy * negated(map(function, {r, y}));
    case Function::pow:
      return dy * (of_x ? select(equal(y, 0.0), 0.0, y * map(Function::pow, {x, y - 1}))
                        : select(equal(x, 0.0) * map(Function::less_equal, {0.0, y}), 0.0, r * log(x)));
    case Function::fmod: return of_x ? dy : dy * negated(map(Function::trunc, {x / y}));
    case Function::atan2: return dy * select(equal(x * x + y * y, 0.0), 0.0, (of_x ? y : negated(x)) / (x * x + y * y));
    case Function::minimum: return select(own > other, 0.0, select(equal(x, y), dy * 0.5, dy));
    case Function::maximum: return select(own < other, 0.0, select(equal(x, y), dy * 0.5, dy));
    default: return flat(function);
  }
}

/// Exact where x has zeros, for which a quotient would not do.
Expr product_of_others(const Expr& x, const std::vector<int>& dims) {
  const Expr is_zero = equal(x, 0.0);
  const Expr rest = select(is_zero, 1.0, x);
  const Expr other_zeros = is_zero.reduce(Statistic::sum, dims) - is_zero;
  const Expr of_rest = rest.reduce(Statistic::product, dims) / rest;
  const Expr exact = select(equal(is_zero.reduce(Statistic::sum, dims), is_zero), of_rest, 0.0);
  return routed(exact, [&] {  // beside one other zero it is 0, but changes with that zero
    const Expr own = select(is_zero, x, 0.0);
    return select(equal(other_zeros, 1.0), of_rest * (own.reduce(Statistic::sum, dims) - own), exact);
  });
}

Expr scan_backwards(Statistic statistic, const Expr& x, int dim) {
  return x.flip({dim}).scan(statistic, dim).flip({dim});
}

struct Zeros {
  Expr so_far, is_first;
};

Zeros zeros_along(const Expr& x, int dim) {
  const Expr so_far = equal(x, 0.0).scan(Statistic::sum, dim);
  return {so_far, equal(x, 0.0) * equal(so_far, 1.0)};
}

/// Past the first zero nothing matters, and that zero's own share comes from the products without it.
Expr shares_until_zero(const Expr& x, const Expr& dy, int dim) {
  const auto [zeros, is_first_zero] = zeros_along(x, dim);
  const auto later = [&](const Expr& terms) {
    return scan_backwards(Statistic::sum, dy * terms.scan(Statistic::product, dim), dim);
  };
  const Expr is_before = equal(zeros, 0.0);
  return select(is_before, later(x) / select(is_before, x, 1.0),
                select(is_first_zero, later(select(is_first_zero, 1.0, x)), 0.0));
}

/// The shares past the first zero are 0, but change with that zero.
Expr running_product_adjoint(const Expr& x, const Expr& dy, int dim) {
  const Expr exact = shares_until_zero(x, dy, dim);
  return routed(exact, [&] {
    const auto [zeros, is_first_zero] = zeros_along(x, dim);
    const Expr first_zero = select(is_first_zero, x, 0.0).reduce(Statistic::sum, {dim});
    const Expr later = first_zero * shares_until_zero(select(is_first_zero, 1.0, x), dy, dim);
    return select(zeros - is_first_zero > 0.0, later, exact);
  });
}

/// In logarithms, so that nothing overflows, and therefore one sign at a time.
Expr running_logsumexp_adjoint(const Expr& x, const Expr& r, const Expr& dy, int dim) {
  const auto of_positive = [&](const Expr& each) {
    return exp(x + scan_backwards(Statistic::log_sum_exp, select(each > 0.0, log(each) - r, -INFINITY), dim));
  };
  return of_positive(dy) - of_positive(negated(dy));
}

/// The extreme may have been saved in its dtype, while x is computed again.
Expr is_tied_with(const Expr& x, const Expr& extreme) {
  if (!ir::is_narrow_float(x.dtype())) return is_extreme(x, extreme);
  return is_extreme(x.round(x.dtype()), extreme.round(x.dtype()));
}

/// The last of equal values has it all.
Expr running_extreme_adjoint(const Expr& x, const Expr& r, const Expr& dy, int dim) {
  const Expr picked =
      select_each(x, dim, select(is_tied_with(x, r), x.position_in({dim}), 0.0).scan(Statistic::max, dim)).gather(x);
  return gather_adjoint({picked, x.graph()[picked.node()]}, dy);
}

}  // namespace

std::optional<Expr> map_adjoint(const Differentiated& result, const Expr& dy, std::size_t which) {
  const Function function = result.node.as<ir::Map>()->function;
  const Expr x = result.operand();
  if (result.node.operands.size() == 1) return unary_adjoint(function, x, result.value, dy);
  if (function != Function::select) return binary_adjoint(function, x, result.operand(1), result.value, dy, which == 0);
  if (which == 0) return std::nullopt;
  return which == 1 ? select(x, dy, 0.0) : select(x, 0.0, dy);
}

std::optional<Expr> reduce_adjoint(const Differentiated& result, const Expr& dy) {
  const auto& [statistic, dims] = *result.node.as<ir::Reduce>();
  const Expr x = result.operand();
  const auto terms = [&, &dims = dims] { return fast_exp(x - x.reduce(Statistic::peak, dims)); };
  switch (statistic) {
    case Statistic::sum: return dy.broadcast_to(x.shape());
    case Statistic::mean: return fast_div(dy, x.count_as_number(dims)).broadcast_to(x.shape());
    case Statistic::variance: return (x - x.reduce(Statistic::mean, dims)) * fast_div(dy * 2, x.count_as_number(dims));
    case Statistic::product: return dy * product_of_others(x, dims);
    case Statistic::max:
    case Statistic::min: {
      const Expr is_tied = is_tied_with(x, result.value);
      return select(is_tied, dy / is_tied.reduce(Statistic::sum, dims), 0.0);
    }
    // Nothing that is made of these two depends on which peak was chosen.
    case Statistic::peak: return std::nullopt;
    case Statistic::exp_sum: return dy * terms();
    case Statistic::log_sum_exp: return dy * exp(x - result.value);
  }
  return std::nullopt;
}

Expr scan_adjoint(const Differentiated& result, const Expr& dy) {
  const auto [statistic, dim] = *result.node.as<ir::Scan>();
  const Expr x = result.operand();
  if (statistic == Statistic::sum) return scan_backwards(statistic, dy, dim);
  if (statistic == Statistic::product) return running_product_adjoint(x, dy, dim);
  if (statistic == Statistic::log_sum_exp) return running_logsumexp_adjoint(x, result.value, dy, dim);
  return running_extreme_adjoint(x, result.value, dy, dim);
}

Expr typed_like(const Expr& gradient, const Expr& value) {
  return gradient.broadcast_to(value.shape()).as(ir::is_float8(value.dtype()) ? f32 : value.dtype());
}

}  // namespace fusechain::chain
