// The closed sets of scalar functions and statistics. templates/fusechain/functions.cuh and combiners.cuh are their
// device twins.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include <fusechain/tensor_spec.hpp>

namespace fusechain::ir {

/// Truth values are 0 and 1.
enum class Function : std::uint8_t {
  identity,  ///< changes only the node's dtype
  round,     ///< to the node's dtype; to `boolean`, anything but zero is 1
  neg,
  abs,
  sqrt,
  rsqrt,
  exp,
  fast_exp,  ///< exp, with a relative error that may grow to |x| ulps: for softmax and activations
  expm1,
  log,
  log1p,
  erf,
  normal_cdf,  ///< (1 + erf(x / sqrt 2)) / 2
  sin,
  cos,
  tanh,
  sigmoid,
  add,
  sub,
  mul,
  div,
  pow,
  minimum,  ///< NaN if either operand is
  maximum,  ///< NaN if either operand is
  less,
  less_equal,
  equal,
  not_equal,
  select,  ///< the second operand where the first is not zero, else the third
};

int arity(Function function);
/// The enumerator's name.
std::string_view to_string(Function function);
/// `function` in float64. `dtype` is the node's, which only `round` reads.
double apply(Function function, std::span<const double> operands, DType dtype);

/// What a Reduce yields. Statistics of one combiner over the same values share their state.
enum class Statistic : std::uint8_t {
  sum,
  max,       ///< NaN if any value is
  min,       ///< NaN if any value is
  mean,      ///< from the moments: exact for a constant group, but unspecified if a value is not finite
  variance,  ///< from the moments; divides by the count
  peak,      ///< from logsumexp: the largest value, or 0 if that is infinite; unspecified if a value is NaN
  exp_sum,   ///< from logsumexp: the sum of exp(value - peak)
};

enum class Combiner : std::uint8_t { sum, max, min, moments, logsumexp };

Combiner combiner_of(Statistic statistic);
/// The enumerator's name.
std::string_view to_string(Statistic statistic);

}  // namespace fusechain::ir
