#include "ir/function.hpp"

#include <array>
#include <cmath>
#include <numbers>
#include <stdexcept>

#include "ir/half.hpp"

namespace fusechain::ir {

int arity(Function function) { return function == Function::select ? 3 : function >= Function::add ? 2 : 1; }

std::string_view to_string(Function function) {
  static constexpr std::array kNames = {
      "identity", "round", "neg",        "abs",     "sqrt", "rsqrt",      "exp",     "fast_exp",  "expm1", "log",
      "log1p",    "erf",   "normal_cdf", "sin",     "cos",  "tanh",       "sigmoid", "add",       "sub",   "mul",
      "div",      "pow",   "minimum",    "maximum", "less", "less_equal", "equal",   "not_equal", "select"};
  static_assert(kNames.size() == static_cast<std::size_t>(Function::select) + 1);
  return kNames[static_cast<std::size_t>(function)];
}

double apply(Function function, std::span<const double> operands, DType dtype) {
  const double x = operands[0];
  const double y = operands.size() > 1 ? operands[1] : 0;
  switch (function) {
    case Function::identity: return x;
    case Function::round: return round_to(dtype, x);
    case Function::neg: return -x;
    case Function::abs: return std::abs(x);
    case Function::sqrt: return std::sqrt(x);
    case Function::rsqrt: return 1 / std::sqrt(x);
    case Function::exp:
    case Function::fast_exp: return std::exp(x);
    case Function::expm1: return std::expm1(x);
    case Function::log: return std::log(x);
    case Function::log1p: return std::log1p(x);
    case Function::erf: return std::erf(x);
    case Function::normal_cdf: return std::erfc(-x / std::numbers::sqrt2) / 2;
    case Function::sin: return std::sin(x);
    case Function::cos: return std::cos(x);
    case Function::tanh: return std::tanh(x);
    case Function::sigmoid: return 1 / (1 + std::exp(-x));
    case Function::add: return x + y;
    case Function::sub: return x - y;
    case Function::mul: return x * y;
    case Function::div: return x / y;
    case Function::pow: return std::pow(x, y);
    case Function::minimum: return x < y || std::isnan(x) ? x : y;
    case Function::maximum: return x > y || std::isnan(x) ? x : y;
    case Function::less: return x < y ? 1 : 0;
    case Function::less_equal: return x <= y ? 1 : 0;
    case Function::equal: return x == y ? 1 : 0;
    case Function::not_equal: return x != y ? 1 : 0;
    case Function::select: return x != 0 ? y : operands[2];
  }
  throw std::logic_error("unknown function");
}

Combiner combiner_of(Statistic statistic) {
  switch (statistic) {
    case Statistic::sum: return Combiner::sum;
    case Statistic::max: return Combiner::max;
    case Statistic::min: return Combiner::min;
    case Statistic::mean:
    case Statistic::variance: return Combiner::moments;
    case Statistic::peak:
    case Statistic::exp_sum: return Combiner::logsumexp;
  }
  throw std::logic_error("unknown statistic");
}

std::string_view to_string(Statistic statistic) {
  static constexpr std::array kNames = {"sum", "max", "min", "mean", "variance", "peak", "exp_sum"};
  static_assert(kNames.size() == static_cast<std::size_t>(Statistic::exp_sum) + 1);
  return kNames[static_cast<std::size_t>(statistic)];
}

}  // namespace fusechain::ir
