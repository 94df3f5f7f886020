#pragma once

#include <algorithm>
#include <cmath>

namespace fusechain::test {

/// The relative error of one rounding to float32.
inline constexpr double kUnit = 0x1p-24;

/// An exact value, and how far a correct kernel's may be from it.
struct Estimate {
  double value = 0;
  double error = 0;
  std::int64_t whole = 0;  ///< an integer's value without rounding; its error is zero or infinite

  [[nodiscard]] double low() const { return value - error; }
  [[nodiscard]] double high() const { return value + error; }
  [[nodiscard]] bool may_be_zero() const { return error > 0 && !(std::abs(value) > error); }
};

/// The error of a float32 sum of `count` terms, in roundings of the sum of their magnitudes. Long sums get no more
/// room: a kernel must spread them over many accumulators.
inline double summation_units(double count) { return std::min({count, 4 + 3 * std::sqrt(count), 256.0}); }

}  // namespace fusechain::test
