// The two products of a warp's 16 rows, by mma.sync or by FMA.
#pragma once

#include "fusechain/sources/attention/portable/padded_tile.cuh"
#include "fusechain/sources/attention/warp_rows.cuh"
#include "fusechain/sources/product/portable/multipliers.cuh"

namespace fc {

template <class A>
class TensorProducts {
 public:
  template <class Queries, class Keys>
  static FC_DEVICE void score(float (&x)[A::kKeys / 2], const Queries& queries, int first_row, const Keys& keys) {
#pragma unroll 2
    for (int slice = 0; slice + 1 < Keys::kSlices; slice += 2) score_slices<2>(x, queries, first_row, keys, 32 * slice);
    if constexpr (Keys::kSlices % 2 != 0) score_slices<1>(x, queries, first_row, keys, 32 * (Keys::kSlices - 1));
  }

  template <class Values>
  static FC_DEVICE void add_values(float (&sums)[A::kColumns / 2], const float (&x)[A::kKeys / 2],
                                   const Values& values) {
    if constexpr (A::kOperands == Operands::tf32)
      add_wide_values(sums, x, values);
    else
      add_narrow_values(sums, x, values);
  }

 private:
  template <int N>
  struct Parts {
    u32 high[N];
    u32 low[N];
  };

  // The instruction truncates both parts. Rounding the high part of the left factor, which many instructions share,
  // keeps the product of the low parts, which is left out, from having one sign.
  template <int N>
  static FC_DEVICE Parts<N> parts_of(const u32 (&words)[N]) {
    Parts<N> parts;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const bool rounds = A::kOperands == Operands::tf32 && (A::kArithmetic == Arithmetic::tensor || N == 4);
      parts.high[i] = rounds ? round_to_tf32(from_bits(words[i])) : words[i];
      parts.low[i] = to_bits(from_bits(words[i]) - from_bits(parts.high[i] & ~0x1FFFU));
    }
    return parts;
  }

  // Tensor cores truncate their sums, so a split one starts from zero, takes its small terms first, and joins the total
  // by a rounded addition.
  template <int Slices>
  static FC_DEVICE void accumulate(float* sums, const Parts<4> (&a)[Slices], const Parts<2> (&b)[Slices]) {
    constexpr bool kIsSplit = A::kArithmetic == Arithmetic::split;
    float d[4] = {};
#pragma unroll
    for (int i = 0; !kIsSplit && i < 4; ++i) d[i] = sums[i];
#pragma unroll
    for (int i = 0; kIsSplit && i < Slices; ++i) {
      warp_mma<A::kOperands>(d, a[i].low, b[i].high[0], b[i].high[1]);
      warp_mma<A::kOperands>(d, a[i].high, b[i].low[0], b[i].low[1]);
    }
#pragma unroll
    for (int i = 0; i < Slices; ++i) warp_mma<A::kOperands>(d, a[i].high, b[i].high[0], b[i].high[1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = kIsSplit ? sums[i] + d[i] : d[i];
  }

  template <int Slices, class Queries, class Keys>
  static FC_DEVICE void score_slices(float* x, const Queries& queries, int first_row, const Keys& keys, int byte) {
    const int lane = thread_index() & 31;
    u32 words[4];
    Parts<4> left[Slices];
#pragma unroll
    for (int i = 0; i < Slices; ++i) {
      load_matrices<false>(words, queries.at(first_row + lane % 16, byte + 32 * i + lane / 16 * 16));
      left[i] = parts_of(words);
    }
#pragma unroll
    for (int key = 0; key < A::kKeys; key += 16) {
      Parts<2> right[2][Slices];
#pragma unroll
      for (int i = 0; i < Slices; ++i) {
        load_matrices<false>(words, keys.at(key + lane / 16 * 8 + lane % 8, byte + 32 * i + lane / 8 % 2 * 16));
        right[0][i] = parts_of<2>({words[0], words[1]});
        right[1][i] = parts_of<2>({words[2], words[3]});
      }
      accumulate(x + key / 2, left, right[0]);
      accumulate(x + key / 2 + 4, left, right[1]);
    }
  }

  template <class Values>
  static FC_DEVICE void add_narrow_values(float* sums, const float (&x)[A::kKeys / 2], const Values& values) {
    const int lane = thread_index() & 31;
    u32 pairs[A::kKeys / 4];
    pack_pairs<A::kOperands>(pairs, x);
#pragma unroll
    for (int i = 0; i < A::kKeys / 4; i += 4) {
      const Parts<4> left[] = {parts_of<4>({pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]})};
#pragma unroll
      for (int column = 0; column < A::kColumns; column += 16) {
        u32 words[4];
        load_matrices<true>(words, values.at(4 * i + lane % 16, 2 * column + lane / 16 * 16));
        accumulate<1>(sums + column / 2, left, {parts_of<2>({words[0], words[1]})});
        if (column + 8 < A::kColumns) accumulate<1>(sums + column / 2 + 4, left, {parts_of<2>({words[2], words[3]})});
      }
    }
  }

  // A lane has the weights of two neighbouring keys, where the instruction gives it two that are four apart. The order
  // of a sum's terms is free, so it takes the values of its own.
  template <class Values>
  static FC_DEVICE void add_wide_values(float* sums, const float (&x)[A::kKeys / 2], const Values& values) {
    const char* const own = values.at(digit<1, 4>(thread_index()) * 2, digit<4, 8>(thread_index()) * 4);
    const auto weights_of = [&](int key) {
      const float* const four = x + key / 2;
      return parts_of<4>({to_bits(four[0]), to_bits(four[2]), to_bits(four[1]), to_bits(four[3])});
    };
    const auto values_of = [&](int key, int column) {
      const char* const first = own + key * Values::kPitch + 4 * column;
      return parts_of<2>({load_words<4>(first).word[0], load_words<4>(first + Values::kPitch).word[0]});
    };
#pragma unroll
    for (int key = 0; key < A::kKeys; key += 16) {
      const Parts<4> left[] = {weights_of(key), weights_of(key + 8)};
#pragma unroll
      for (int column = 0; column < A::kColumns; column += 8)
        accumulate<2>(sums + column / 2, left, {values_of(key, column), values_of(key + 8, column)});
    }
  }
};

template <class A>
class PlainProducts {
 public:
  template <class Queries, class Keys>
  static FC_DEVICE void score(float (&x)[A::kKeys / 2], const Queries& queries, int first_row, const Keys& keys) {
#pragma unroll 2
    for (int byte = 0; byte < 32 * Keys::kSlices; byte += 16) {
      const int row = first_row + digit<4, 8>(thread_index());
      const Words<16> left[2] = {load_words<16>(queries.at(row, byte)), load_words<16>(queries.at(row + 8, byte))};
#pragma unroll
      for (int i = 0; i < A::kKeys / 2; ++i) {
        const Words<16> right = load_words<16>(keys.at(i / 4 * 8 + 2 * digit<1, 4>(thread_index()) + i % 2, byte));
#pragma unroll
        for (int k = 0; k < 4; ++k) x[i] = fmaf(from_bits(left[i / 2 % 2].word[k]), from_bits(right.word[k]), x[i]);
      }
    }
  }

  // Each of the four lanes of a row needs the weights of the other three as well.
  template <class Values>
  static FC_DEVICE void add_values(float (&sums)[A::kColumns / 2], const float (&x)[A::kKeys / 2],
                                   const Values& values) {
    const int lane = digit<1, 4>(thread_index());
#pragma unroll 1
    for (int other = 0; other < 4; ++other) {
#pragma unroll
      for (int i = 0; i < A::kKeys / 2; ++i) {
        const float weight = shuffle_xor(x[i], other);
        const char* const row = values.at(i / 4 * 8 + 2 * (lane ^ other) + i % 2, 8 * lane);
#pragma unroll
        for (int j = (i & 2); j < A::kColumns / 2; j += 4) {
          const Words<8> pair = load_words<8>(row + j / 4 * 32);
          sums[j] = fmaf(weight, from_bits(pair.word[0]), sums[j]);
          sums[j + 1] = fmaf(weight, from_bits(pair.word[1]), sums[j + 1]);
        }
      }
    }
  }
};

template <class A>
FC_DEVICE auto products_of() {
  if constexpr (A::kArithmetic == Arithmetic::fma)
    return PlainProducts<A>();
  else
    return TensorProducts<A>();
}

}  // namespace fc
