// A left operand that is computed on its way from shared memory to the tensor cores, such as a narrow weight.
#pragma once

#include "fusechain/core/coordinates.cuh"
#include "fusechain/core/functions.cuh"
#include "fusechain/sources/product/accumulators.cuh"
#include "fusechain/sources/product/mapped_factor.cuh"
#include "fusechain/sources/product/tile_order.cuh"

namespace fc {

struct NoPrologue {};

// A warp's 16 rows of a tile. `Formulas` is generated. Its `operand(tile)` has the dimensions term, row, batch and
// group of terms, and finds what TMA has fetched of its source, whose type is `A::Element`, in `tile.product`.
template <class L, class P, class A, class Formulas>
class PrologueRows {
  static constexpr int kTerms = 64;

 public:
  FC_DEVICE PrologueRows(const Formulas& formulas, const TilePlace<L>& place)
      : formulas_(formulas),
        row_(P::row(L::origin_of(place.block)) + own_row()),
        batch_(P::batch(L::origin_of(place.block))) {}

  // Sends for the scales of all the groups, which would otherwise wait behind a ring's worth of the source.
  FC_DEVICE void prefetch() const {
#pragma unroll 1
    for (int k = own_term() / 2 * kGroup; kHasGroups && k < P::depth(); k += 4 * kGroup)
      formulas_.prefetch(first_of(k));
  }

  // The 64 terms that go with one `line` of B.
  FC_DEVICE void compute(u32 (&pairs)[kTerms / 4], const char* source, int step, int line) const {
    const typename S::Point first = first_of((step * A::kLinesOfB + line) * kTerms);
    const Source tile = {{first, 0}, source + own_row() * kLineBytes, line};
    const auto operand = formulas_.operand(tile);
    float terms[kSlots];
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) {
      // Past the end of K it need not be finite.
      const bool exists = S::template is_inside<S::kAll, 0b1001>(first, slot);
      terms[accumulator_of<kSlots>(slot)] = exists ? operand.template at<S::kAll>(slot) : 0.0f;
    }
    pack_pairs<P::kOperands>(pairs, terms);
  }

 private:
  using S = typename Formulas::Layout;
  using Element = typename A::Element;
  static constexpr int kSlots = kTerms / 2;
  static constexpr bool kHasGroups = S::template kTiling<3>.extent > 1 || S::template kTiling<3>.varies;
  static constexpr int kGroup = S::template kTiling<0>.extent;

  FC_DEVICE typename S::Point first_of(int k) const {
    if constexpr (kHasGroups)
      return {digit<1, kGroup>(k) + own_term(), row_, batch_, digit<kGroup>(k)};
    else
      return {k + own_term(), row_, batch_, 0};
  }

  static FC_DEVICE int own_row() { return digit<32, 8>(thread_index()) * kWarpRows + digit<4, 8>(thread_index()); }
  static FC_DEVICE int own_term() { return 2 * digit<1, 4>(thread_index()); }

  struct Source : Chunk<S, Tier::global> {
    FC_DEVICE auto product(const Source& /*chunk*/) const {
      constexpr int kRun = A::kPacked == 1 ? 2 : 1;
      const int swizzle = digit<4, 8>(thread_index()) * 16;
      const int own = digit<A::kPacked>(own_term()) * sizeof(Element);
      Fragment<S, S::kAll, Computed<Element>> fragment;
#pragma unroll
      for (int slot = 0; slot < kSlots; slot += 2) {
        const int byte = (line * kTerms + slot % (kSlots / 2) * 4) / A::kPacked * sizeof(Element);
        const char* const from =
            row + slot / (kSlots / 2) * 8 * kLineBytes + ((byte & ~15) ^ swizzle) + (byte & 15) + own;
        const auto words = load_words<kRun * sizeof(Element)>(from);
        fragment.value[slot] = element<Element>(words, 0);
        fragment.value[slot + 1] = element<Element>(words, kRun - 1);
      }
      return fragment;
    }

    const char* row;
    int line;
  };

  const Formulas& formulas_;
  typename S::Index row_;
  typename S::Index batch_;
};

}  // namespace fc
