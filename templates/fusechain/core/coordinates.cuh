// Values that depend on where a slot lies.
#pragma once

#include "fusechain/core/access.cuh"

namespace fc {

// `fragment` within region `R`, and `fill` outside it: the padding of a window.
template <class R, class L, Tier T, Dims Over, class Number>
FC_DEVICE auto pad(const Chunk<L, T>& chunk, const Fragment<L, Over, Number>& fragment, Number fill) {
  constexpr Dims kOver = R::kOver | Over;
  Fragment<L, kOver, Number> result;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot) {
    const bool inside = R::contains(L::template point<kOver>(chunk.first, slot));
    result.value[slot] = inside ? fragment.template at<kOver>(slot) : fill;
  }
  return result;
}

// `R` adds `at(point)`.
template <class R, class L, Tier T>
FC_DEVICE auto positions(const Chunk<L, T>& chunk) {
  Fragment<L, R::kOver, decltype(R::at(chunk.first))> result;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot)
    result.value[slot] = R::at(L::template point<R::kOver>(chunk.first, slot));
  return result;
}

enum class IndexRange { trusted, checked, wrapping };

// Indices that are safe to use: those of region `R` lie below its `extent()`, or the kernel ends, and the others are
// zero.
template <class R, class L, Tier T, Dims Over, class Number>
FC_DEVICE auto confine(const Chunk<L, T>& chunk, const Fragment<L, Over, Number>& indices) {
  using Index = decltype(R::extent());
  Fragment<L, R::kOver, Index> result;
  bool are_valid = true;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot) {
    auto index = is_in<L, R>(chunk.first, slot) ? indices.template at<R::kOver>(slot) : Index{0};
    if (R::kRange == IndexRange::wrapping && index < 0) index += R::extent();
    are_valid &= R::kRange == IndexRange::trusted || is_below(index, R::extent());
    result.value[slot] = static_cast<Index>(index);
  }
  if (!are_valid) reject_index();
  return result;
}

}  // namespace fc
