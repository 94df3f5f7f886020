// What a Reduce or a Scan can compute. templates/fusechain/stages/combiners.cuh is the device's twin.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace fusechain::ir {

/// What a Reduce yields. Statistics of one combiner over the same values share their state. Integers have the
/// first three and the last.
enum class Statistic : std::uint8_t {
  sum,
  max,          ///< NaN if any value is
  min,          ///< NaN if any value is
  mean,         ///< from the moments: exact for a constant group, but unspecified if a value is not finite
  variance,     ///< from the moments; divides by the count
  peak,         ///< from logsumexp: the largest value, or 0 if that is infinite; unspecified if a value is NaN
  exp_sum,      ///< from logsumexp: the sum of exp(value - peak)
  log_sum_exp,  ///< from logsumexp: peak + log(exp_sum)
  product,
};

enum class Combiner : std::uint8_t { sum, max, min, moments, logsumexp, product };

constexpr Combiner combiner_of(Statistic statistic) {
  using enum Combiner;
  return std::array{sum, max, min, moments, moments, logsumexp, logsumexp, logsumexp, product}.at(
      static_cast<std::size_t>(statistic));
}
/// The enumerator's name, which is also that of the device's function.
constexpr std::string_view to_string(Statistic statistic) {
  return std::array{"sum", "max", "min", "mean", "variance", "peak", "exp_sum", "log_sum_exp", "product"}.at(
      static_cast<std::size_t>(statistic));
}
constexpr std::string_view device_type(Combiner combiner) {
  return std::array{"Sum", "Max", "Min", "Moments", "LogSumExp", "Multiply"}.at(static_cast<std::size_t>(combiner));
}
/// How many numbers its state has.
constexpr int field_count(Combiner combiner) {
  return std::array{1, 1, 1, 3, 2, 1}.at(static_cast<std::size_t>(combiner));
}

}  // namespace fusechain::ir
