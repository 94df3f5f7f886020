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
    const int lane = thread_index() & 31;
#pragma unroll 4
    for (int byte = 0; byte < 32 * Keys::kSlices; byte += 32) {
      u32 words[4];
      load_matrices<false>(words, queries.at(first_row + lane % 16, byte + lane / 16 * 16));
      const Parts<4> left = parts_of(words);
#pragma unroll
      for (int key = 0; key < A::kKeys; key += 16) {
        load_matrices<false>(words, keys.at(key + lane / 16 * 8 + lane % 8, byte + lane / 8 % 2 * 16));
        accumulate(x + key / 2, left, parts_of<2>({words[0], words[1]}));
        accumulate(x + key / 2 + 4, left, parts_of<2>({words[2], words[3]}));
      }
    }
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

  // Tensor cores truncate their sums, so a split one starts from zero and joins the total by a rounded addition.
  static FC_DEVICE void accumulate(float* sums, const Parts<4>& a, const Parts<2>& b) {
    constexpr bool kIsSplit = A::kArithmetic == Arithmetic::split;
    float d[4] = {};
#pragma unroll
    for (int i = 0; !kIsSplit && i < 4; ++i) d[i] = sums[i];
    if constexpr (kIsSplit) {
      warp_mma<A::kOperands>(d, a.low, b.high[0], b.high[1]);
      warp_mma<A::kOperands>(d, a.high, b.low[0], b.low[1]);
    }
    warp_mma<A::kOperands>(d, a.high, b.high[0], b.high[1]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[i] = kIsSplit ? sums[i] + d[i] : d[i];
  }

  template <class Values>
  static FC_DEVICE void add_narrow_values(float* sums, const float (&x)[A::kKeys / 2], const Values& values) {
    const int lane = thread_index() & 31;
    u32 pairs[A::kKeys / 4];
    pack_weights<A::kOperands>(pairs, x);
#pragma unroll
    for (int i = 0; i < A::kKeys / 4; i += 4) {
      const Parts<4> left = parts_of<4>({pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]});
#pragma unroll
      for (int column = 0; column < A::kColumns; column += 16) {
        u32 words[4];
        load_matrices<true>(words, values.at(4 * i + lane % 16, 2 * column + lane / 16 * 16));
        accumulate(sums + column / 2, left, parts_of<2>({words[0], words[1]}));
        if (column + 8 < A::kColumns) accumulate(sums + column / 2 + 4, left, parts_of<2>({words[2], words[3]}));
      }
    }
  }

  // A lane has the weights of two neighbouring keys, where the instruction gives it two that are four apart. The order
  // of a sum's terms is free, so it takes the values of its own.
  template <class Values>
  static FC_DEVICE void add_wide_values(float* sums, const float (&x)[A::kKeys / 2], const Values& values) {
    const char* const own = values.at(digit<1, 4>(thread_index()) * 2, digit<4, 8>(thread_index()) * 4);
    const auto value = [&](int key, int column) {
      return load_words<4>(own + key * Values::kPitch + 4 * column).word[0];
    };
#pragma unroll
    for (int i = 0; i < A::kKeys / 2; i += 4) {
      const Parts<4> left = parts_of<4>({to_bits(x[i]), to_bits(x[i + 2]), to_bits(x[i + 1]), to_bits(x[i + 3])});
#pragma unroll
      for (int column = 0; column < A::kColumns; column += 8)
        accumulate(sums + column / 2, left, parts_of<2>({value(2 * i, column), value(2 * i + 1, column)}));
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
