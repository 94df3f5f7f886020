// The softmax of a warp's 16 rows, one tile of keys after another.
//
// Arrays are laid out as a tensor core's accumulators: element i of a thread is in its row `i / 2 % 2`, and four
// neighbouring lanes share their rows.
#pragma once

#include "fusechain/core/functions.cuh"
#include "fusechain/primitives/mma.cuh"

namespace fc {

template <class A>
class RunningSoftmax {
 public:
  // Replaces logits by their exponentials, relative to the greatest logit so far.
  template <int N>
  FC_DEVICE void take(float (&x)[N]) {
    float base[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      float peak = peak_[row];
#pragma unroll
      for (int i = 2 * row; i < N; i += 4) peak = fmaxf(peak, fmaxf(x[i], x[i + 1]));
      peak = fmaxf(peak, shuffle_xor(peak, 1));
      peak = fmaxf(peak, shuffle_xor(peak, 2));
      base[row] = peak == -infinity() ? 0.0f : peak;
      shrinkage_[row] = fast_exp2((peak_[row] - base[row]) * kToBinary);
      peak_[row] = peak;
    }
    subtract_if_large(x, base);
    float sums[4] = {sum_[0] * shrinkage_[0], 0, sum_[1] * shrinkage_[1], 0};
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = fast_exp2(fmaf(x[i], kToBinary, base[i / 2 % 2] * -kToBinary));
      sums[i % 4] += x[i];
    }
    sum_[0] = sums[0] + sums[1];
    sum_[1] = sums[2] + sums[3];
  }

  // Brings what earlier tiles gave to the scale of the last one taken.
  template <int N>
  FC_DEVICE void rescale(float (&sums)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] *= shrinkage_[i / 2 % 2];
  }

  FC_DEVICE float peak(int row) const { return peak_[row] * A::kScale; }
  FC_DEVICE float exp_sum(int row) const {
    const float half = sum_[row] + shuffle_xor(sum_[row], 1);
    return half + shuffle_xor(half, 2);
  }

 private:
  static constexpr float kToBinary = A::kScale * 1.4426950408889634;
  // Up to here, rounding the scaled base costs less than 2^-16 of a weight.
  static constexpr float kLargeBase = 256 / kToBinary;

  // One FMA scales a logit and subtracts the base, unless that loses too much or might overflow.
  template <int N>
  static FC_DEVICE void subtract_if_large(float (&x)[N], float (&base)[2]) {
    constexpr bool kAlways = A::kOperands == Operands::tf32;
    if (!kAlways && !any_lane(fmaxf(fabsf(base[0]), fabsf(base[1])) > kLargeBase)) return;
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const bool is_large = kAlways || fabsf(base[row]) > kLargeBase;
      const float taken = is_large ? base[row] : 0.0f;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) x[i / 2 * 4 + 2 * row + i % 2] = subtract(x[i / 2 * 4 + 2 * row + i % 2], taken);
      if (is_large) base[row] = 0;
    }
  }

  float peak_[2] = {-infinity(), -infinity()};
  float sum_[2] = {};  // of this lane's keys
  float shrinkage_[2] = {};
};

}  // namespace fc
