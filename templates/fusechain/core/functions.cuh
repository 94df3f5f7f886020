// The scalar functions that are more than an operator, a primitive or a call of the math library.
#pragma once

#include "fusechain/core/elements.cuh"

namespace fc {

FC_DEVICE float infinity() { return from_bits(0x7F800000); }
FC_DEVICE bool is_finite(float x) { return fabsf(x) < infinity(); }

// Rounding the product costs up to |x| ulps, where the result is far too small to matter beside 1.
FC_DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }

FC_DEVICE float sigmoid(float x) { return fast_reciprocal(1.0f + fast_exp(-x)); }

// The polynomial is a minimax fit of the base-2 logarithm of the tail, which it gives to 3.2e-8. It falls all the way
// to minus infinity, so large arguments need no clamp. Half the instructions of erff.
FC_DEVICE float normal_cdf(float x) {
  const float t = fabsf(x);
  float p = fmaf(-1.45633999e-6f, t, 2.37292807e-5f);
  p = fmaf(p, t, -1.16528689e-4f);
  p = fmaf(p, t, -2.9202993e-4f);
  p = fmaf(p, t, 7.24591548e-3f);
  p = fmaf(p, t, -5.26060537e-2f);
  p = fmaf(p, t, -0.459178358f);
  p = fmaf(p, t, -1.15110779f);
  const float tail = fast_exp2(fmaf(p, t, -1.0f));
  return x < 0 ? tail : 1.0f - tail;
}

// A float32 factor as tensor cores take it: `high` is a tf32 number, and `cross` holds bf16 roundings of the value and
// of what `high` leaves out. A product is high * high plus the two cross terms, which one bf16 instruction sums
// when the factors pack them in opposite orders.
struct SplitFactor {
  u32 high;
  u32 cross;
};

// For an `x` that bf16 holds without overflowing. The remainder gets `excess` on top.
template <bool RemainderFirst>
FC_DEVICE SplitFactor split_moderate_factor(float x, float excess = -0.0f) {
  const u32 high = (to_bits(x) + 0x1000) & ~0x1FFFU;
  const float remainder = x - from_bits(high) + excess;
  return {high, RemainderFirst ? pack_bf16(remainder, x) : pack_bf16(x, remainder)};
}

// Clamping leaves an infinity or a NaN in the remainder alone, where it meets the whole of the other factor and never
// a part that may be zero or of the other sign. The excess shrinks a little, so that it cannot round up to an overflow.
template <bool RemainderFirst>
FC_DEVICE SplitFactor split_factor(float x) {
  constexpr float kLargestBf16 = 0x1.fep127f;
  const float clamped = fmaxf(fminf(x, kLargestBf16), -kLargestBf16);
  return split_moderate_factor<RemainderFirst>(clamped, (x - clamped) * 0x1.fep-1f);
}

// The two words of a right-hand factor, as floats that are only ever stored.
FC_DEVICE float split_high(float x) { return from_bits(split_factor<true>(x).high); }
FC_DEVICE float split_cross(float x) { return from_bits(split_factor<true>(x).cross); }

}  // namespace fc
