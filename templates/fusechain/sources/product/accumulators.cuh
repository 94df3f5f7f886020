// Values in the layout of a tensor core's accumulators, which is also that of its left operand.
#pragma once

#include "fusechain/primitives/mma.cuh"

namespace fc {

inline constexpr int kWarpRows = 16;

// A slot of a fragment has the columns fastest, and the accumulators have a thread's two rows in between.
template <int N>
FC_DEVICE int accumulator_of(int slot) {
  return slot % (N / 2) / 2 * 4 + slot / (N / 2) * 2 + slot % 2;
}

template <Operands Type>
FC_DEVICE u32 pack_pair(float low, float high) {
  return Type == Operands::f16 ? pack_f16(low, high) : pack_bf16(low, high);
}

// As the left operand of a 16-bit product.
template <Operands Type, int N>
FC_DEVICE void pack_pairs(u32 (&pairs)[N / 2], const float (&x)[N]) {
#pragma unroll
  for (int i = 0; i < N / 2; ++i) pairs[i] = pack_pair<Type>(x[2 * i], x[2 * i + 1]);
}

}  // namespace fc
