// The scalar functions that are more than an operator, a primitive or a call of the math library.
#pragma once

#include "fusechain/core/integers.cuh"

namespace fc {

FC_DEVICE float infinity() { return from_bits(0x7F800000); }
FC_DEVICE bool is_finite(float x) { return fabsf(x) < infinity(); }

// A byte plus a whole number, such as a zero point. It spares the conversion unit, which has an eighth of the lanes.
FC_DEVICE float byte_to_float(int x, float plus = 0) { return from_bits(0x4B400000 + x) - (0x1.8p23f - plus); }

// Rounding the product costs up to |x| ulps, where the result is far too small to matter beside 1.
FC_DEVICE float fast_exp(float x) { return fast_exp2(x * 1.44269504f); }

// The next three are correctly rounded, and have no branch. div.rn and sqrt.rn call a subroutine for every zero, which
// made linear -> relu -> div 3.6 times slower. A quotient below 2^-100 or above 2^127 may be off by two units.
FC_DEVICE float divide(float a, float b) {
  // Brings b near 1 and makes it positive, so that its reciprocal is normal and the quotient has the sign of a.
  const float power = from_bits(to_bits(fminf(fabsf(b), 0x1p125f)) & 0x7F800000);
  const float scale = copysignf(from_bits(0x7E800000 - to_bits(power)), b);
  a *= scale;
  b *= scale;
  const float rough = fast_reciprocal(b);
  const float refined = fmaf(fmaf(-b, rough, 1.0f), rough, rough);
  const float reciprocal = refined == refined ? refined : rough;
  const float estimate = a * reciprocal;
  const float quotient = copysignf(fmaf(fmaf(-estimate, b, a), reciprocal, estimate), a);
  return quotient == quotient ? quotient : estimate;  // an infinity has no remainder
}

// For a literal `b` of at most 16 significant bits, whose quotients stay 2^-41 away from any tie. The two parts of its
// reciprocal have one sign, for the sake of infinities and zeros.
FC_DEVICE float divide_by_short(float a, float b) {
  const double reciprocal = 1.0 / b;
  const float high = from_bits(to_bits(static_cast<float>(reciprocal)) - 1);
  return fmaf(a, high, a * static_cast<float>(reciprocal - high));
}

FC_DEVICE float square_root(float x) {
  const bool is_tiny = x < 0x1p-64f;
  const float scaled = is_tiny ? x * 0x1p64f : x;
  const float inverse = reciprocal_square_root(scaled);
  const float estimate = scaled * inverse;
  const float root = fmaf(fmaf(-estimate, estimate, scaled), 0.5f * inverse, estimate);
  return x == 0 || x == infinity() ? x : is_tiny ? root * 0x1p-32f : root;
}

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
