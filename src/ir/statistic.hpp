// What a Reduce can compute. templates/fusechain/stages/combiners.cuh is the device's twin.
#pragma once

#include <cstdint>
#include <string_view>

namespace fusechain::ir {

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
