// How far one element of a product may be off. Adding up the worst case of every term would leave room for a whole
// class of precision less, so tf32's rounding is followed exactly, and the other errors cancel as the terms do.
#pragma once

#include <bit>
#include <cstdint>

#include <fusechain/matmul_mode.hpp>
#include <fusechain/tensor_spec.hpp>

#include "kernels/estimate.hpp"

namespace fusechain::test {

class ProductError {
 public:
  ProductError(DType dtype, MatmulMode mode) : dtype_(dtype), mode_(mode) {}

  void add(Estimate a, Estimate b) {
    const double term = a.value * b.value;
    magnitudes_ += std::abs(term);
    squares_ += term * term;
    add_term(exact_, a, b);
    if (is(MatmulMode::tf32)) add_term(rounded_, as_tf32(a), as_tf32(b));
  }

  [[nodiscard]] Estimate estimate(std::int64_t depth) const {
    // A product of few rows is exact in every mode.
    const double rounding = is(MatmulMode::tf32) ? std::abs(rounded_.value - exact_.value) + rounded_.error : 0;
    // No partial sum strays much further than a random walk.
    const double reach = std::min(magnitudes_, std::abs(exact_.value) + 4 * std::sqrt(squares_));
    return {exact_.value, std::max(exact_.error, rounding) + kUnit * units(static_cast<double>(depth)) * reach};
  }

 private:
  [[nodiscard]] bool is(MatmulMode mode) const { return dtype_ == f32 && mode_ == mode; }

  // Tensor cores truncate, so their error grows with the depth itself. A split product avoids that, but drops the low
  // bits of its cross terms.
  [[nodiscard]] double units(double depth) const {
    const double sum = 8 + summation_units(depth);
    if (size_of(dtype_) == 1) return sum + 0x1p13;  // their sums of 128 terms keep about 13 bits
    return is(MatmulMode::fma) ? sum : is(MatmulMode::split) ? sum + 64 : sum + depth / 8;
  }

  static void add_term(Estimate& sum, Estimate a, Estimate b) {
    sum.value += a.value * b.value;
    sum.error += std::abs(a.value) * b.error + a.error * (std::abs(b.value) + b.error);
  }

  // To nearest, where a tie may go either way.
  static Estimate as_tf32(Estimate x) {
    const auto rounded = [](double value, bool ties_go_up) -> double {
      const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
      return std::bit_cast<float>((bits + (ties_go_up == (value > 0) ? 0x1000 : 0xFFF)) & ~0x1FFFU);
    };
    if (!std::isfinite(x.high())) return x;
    const double low = rounded(x.low(), false);
    const double high = rounded(x.high(), true);
    return {(low + high) / 2, (high - low) / 2};
  }

  DType dtype_;
  MatmulMode mode_;
  Estimate exact_;
  Estimate rounded_;  // with tf32 operands
  double magnitudes_ = 0;
  double squares_ = 0;
};

}  // namespace fusechain::test
