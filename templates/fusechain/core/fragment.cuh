// A thread's share of a value, within one chunk.
#pragma once

#include "fusechain/core/layout.cuh"

namespace fc {

// Holds one number per combination of the dimensions that the value varies over, so a per-group value costs one
// register and one evaluation per group.
template <class L, Dims Over, class Number = float>
struct Fragment {
  static constexpr int kSlots = L::template kSlots<Over>;
  Number value[kSlots];

  // The element that goes with `slot` of a fragment over `From`.
  template <Dims From>
  FC_DEVICE Number at(int slot) const {
    return value[L::template project<From, Over>(slot)];
  }
};

template <class L, class Number>
FC_DEVICE Fragment<L, 0, Number> uniform(Number value) {
  return {value};
}

// Applies a scalar function, broadcasting each operand over the dimensions of the others.
template <class Function, class L, Dims... Over, class... Number>
FC_DEVICE auto map(Function function, const Fragment<L, Over, Number>&... operands) {
  constexpr Dims kOver = (Over | ...);
  Fragment<L, kOver, decltype(function(Number{}...))> result;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot) result.value[slot] = function(operands.template at<kOver>(slot)...);
  return result;
}

}  // namespace fc
