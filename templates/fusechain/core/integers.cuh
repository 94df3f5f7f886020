// The functions of int and i64. Each has a result for all operands, which src/ir/function.cpp gives too.
#pragma once

#include "fusechain/core/elements.cuh"

namespace fc {

FC_DEVICE u32 as_unsigned(int i) { return i; }
FC_DEVICE u64 as_unsigned(i64 i) { return i; }

template <class Int>
FC_DEVICE Int wrapping_add(Int a, Int b) {
  return as_unsigned(a) + as_unsigned(b);
}
template <class Int>
FC_DEVICE Int wrapping_sub(Int a, Int b) {
  return as_unsigned(a) - as_unsigned(b);
}
template <class Int>
FC_DEVICE Int wrapping_mul(Int a, Int b) {
  return as_unsigned(a) * as_unsigned(b);
}
template <class Int>
FC_DEVICE Int whole_quotient(Int a, Int b) {
  return b == 0 ? 0 : b == -1 ? wrapping_sub(Int{0}, a) : a / b;
}
template <class Int>
FC_DEVICE Int whole_remainder(Int a, Int b) {
  return b == 0 || b == -1 ? 0 : a % b;
}

template <class Int>
FC_DEVICE Int whole_power(Int base, Int exponent) {
  if (exponent < 0) return base != 1 && base != -1 ? 0 : exponent % 2 == 0 ? 1 : base;
  Int result = 1;
  for (; exponent != 0; exponent /= 2, base = wrapping_mul(base, base))
    result = exponent % 2 == 1 ? wrapping_mul(result, base) : result;
  return result;
}

template <class Int>
FC_DEVICE Int minimum(Int a, Int b) {
  return a < b ? a : b;
}
template <class Int>
FC_DEVICE Int maximum(Int a, Int b) {
  return a > b ? a : b;
}

template <class Int>
FC_DEVICE Int shift_left(Int a, Int b) {
  return as_unsigned(b) < 8 * sizeof(Int) ? as_unsigned(a) << b : 0;
}
template <class Int>
FC_DEVICE Int shift_right(Int a, Int b) {
  return a >> (as_unsigned(b) < 8 * sizeof(Int) ? b : 8 * sizeof(Int) - 1);
}

template <class T, class Int>
FC_DEVICE Computed<T> wrap(Int i) {
  return static_cast<T>(i);
}

template <class T>
FC_DEVICE Computed<T> to_whole(float x) {
  if constexpr (kSame<T, i64>) return x == x ? truncate_to_i64(x) : 0;
  return x == x ? wrap<T>(truncate_to_int(x)) : 0;
}

// In the order of the floats, with the two zeros equal and every NaN last.
FC_DEVICE int order_key(float x) {
  const int bits = to_bits(canonical(x));
  return bits ^ as_unsigned(bits >> 31) >> 1;
}

}  // namespace fc
