// A left operand that is computed on its way from shared memory to the tensor cores, such as a narrow weight.
#pragma once

#include "fusechain/core/coordinates.cuh"
#include "fusechain/core/functions.cuh"
#include "fusechain/sources/product/accumulators.cuh"
#include "fusechain/sources/product/mapped_factor.cuh"

namespace fc {

struct NoPrologue {};

// A warp's 16 rows of a tile. `Formulas` is generated. Its `operand(tile)` has the dimensions term, row, batch and
// group of terms, and finds what TMA has fetched of its source, whose type is `A::Element`, in `tile.product`.
// If it has a `kLeastCode`, the operand gives codes, and a term is (code + `kCodeOffset`) * `scale(tile)`.
template <class P, class A, class Formulas>
class PrologueRows {
  static constexpr int kTerms = 64;

 public:
  FC_DEVICE PrologueRows(const Formulas& formulas, int top, int batch)
      : formulas_(formulas), row_(top + own_row()), batch_(batch) {}

  // Sends for the scales of so many terms, which would otherwise wait behind a ring's worth of the source.
  FC_DEVICE void prefetch(int first, int count) const {
#pragma unroll 1
    for (int k = first + own_term() / 2 * kGroup; kHasGroups && k < first + count && k < P::depth(); k += 4 * kGroup)
      formulas_.prefetch(first_of(k));
  }

  // Those of a step, which the loop asks for one step ahead.
  FC_DEVICE auto scales(int step) const {
    if constexpr (kHasCodes) {
      Lines<decltype(formulas_.scale(start_of(0, 0)))> scales;
#pragma unroll
      for (int line = 0; line < A::kLinesOfB; ++line) scales.of[line] = formulas_.scale(start_of(step, line));
      return scales;
    } else {
      return Lines<char>{};
    }
  }

  // The 64 terms that go with one `line` of B.
  FC_DEVICE void compute(u32 (&pairs)[kTerms / 4], const char* source, int step, int line, const auto& scales) const {
    const Source tile = {start_of(step, line), source + own_row() * kLineBytes, line};
    const auto operand = formulas_.operand(tile);
#pragma unroll
    for (int slot = 0; slot < kSlots; slot += 2) {
      u32& pair = pairs[accumulator_of<kSlots>(slot) / 2];
      if constexpr (kHasCodes) {
        pair = decode(operand, slot, pack(scales.of[line], tile.first, slot));
      } else {
        pair = pack(operand, tile.first, slot);
      }
    }
  }

 private:
  using S = typename Formulas::Layout;
  using Element = typename A::Element;
  static constexpr int kSlots = kTerms / 2;
  static constexpr bool kHasCodes = requires { Formulas::kLeastCode; };
  static constexpr bool kHasGroups = S::template kTiling<3>.extent > 1 || S::template kTiling<3>.varies;
  static constexpr int kGroup = S::template kTiling<0>.extent;

  template <class T>
  struct Lines {
    T of[A::kLinesOfB];
  };

  // Past the end of K a value need not be finite.
  static FC_DEVICE u32 pack(const auto& values, const typename S::Point& first, int slot) {
    const auto at = [&](int each) {
      return S::template is_inside<S::kAll, 0b1001>(first, each) ? values.template at<S::kAll>(each) : 0.0f;
    };
    return pack_pair<P::kOperands>(at(slot), at(slot + 1));
  }

  // Two codes become the fractions of floats whose last bit counts one.
  static FC_DEVICE u32 decode(const auto& codes, int slot, u32 scales) {
    constexpr bool kIsF16 = P::kOperands == Operands::f16;
    constexpr u32 kBits = (kIsF16 ? 0x6400 : 0x4300) - Formulas::kLeastCode;
    constexpr float kZero = (kIsF16 ? 1024 : 128) - Formulas::kLeastCode - Formulas::kCodeOffset;
    // Left to itself, the compiler takes five instructions for these and the unpacking, instead of three.
    const u32 pair = opaque(codes.template at<S::kAll>(slot) + kBits * 0x10001) +
                     opaque(codes.template at<S::kAll>(slot + 1)) * 0x10000;
    return (kIsF16 ? scale_difference_f16 : scale_difference_bf16)(pair, pack_pair<P::kOperands>(kZero, kZero), scales);
  }

  FC_DEVICE Chunk<S, Tier::global> start_of(int step, int line) const {
    return {first_of((step * A::kLinesOfB + line) * kTerms), 0};
  }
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
        auto words = load_words<kRun * sizeof(Element)>(from);
        if constexpr (sizeof(Element) * kRun == 1) words.word[0] = opaque_byte(words.word[0]);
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
