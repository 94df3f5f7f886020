// A thread's share of a value, within one chunk.
#pragma once

#include "fusechain/core/layout.cuh"

namespace fc {

// Holds one float per combination of the dimensions that the value varies over, so a per-group value costs one
// register and one evaluation per group.
template <class L, Dims Over>
struct Fragment {
  static constexpr int kSlots = L::template kSlots<Over>;
  float value[kSlots];

  // The element that goes with `slot` of a fragment over `From`.
  template <Dims From>
  FC_DEVICE float at(int slot) const {
    return value[L::template project<From, Over>(slot)];
  }
};

template <class L>
FC_DEVICE Fragment<L, 0> uniform(float value) {
  return {value};
}

// Applies a scalar function, broadcasting each operand over the dimensions of the others.
template <class Function, class L, Dims... Over>
FC_DEVICE auto map(Function function, const Fragment<L, Over>&... operands) {
  constexpr Dims kOver = (Over | ...);
  Fragment<L, kOver> result;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot) result.value[slot] = function(operands.template at<kOver>(slot)...);
  return result;
}

}  // namespace fc
