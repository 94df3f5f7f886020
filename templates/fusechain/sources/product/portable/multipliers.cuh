// One warp's part of a tile of the portable loop, on tensor cores or by FMA.
//
// Either multiplier takes a step with `multiply(stage, fill, advance)`. It calls `fill(part)` for each of its
// `kFillParts`, to start copies between its own work, and `advance()` once it has read the stage, to get the next.
#pragma once

#include "fusechain/sources/product/portable/factor_tile.cuh"
#include "fusechain/sources/product/tile.cuh"

namespace fc {

enum class Arithmetic {
  tensor,  // one tensor-core product; float32 operands are rounded to tf32
  split,   // three tf32 products of high and low parts
  fma,
};

// As 16 x 8 fragments.
template <class L, class P>
class WarpAccumulators {
 public:
  FC_DEVICE void stage() const {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      Staging<L, P>().put(warp_row() + i / kAcross * 16, warp_column() + i % kAcross * 8, d_[i / kAcross][i % kAcross]);
    }
  }

 protected:
  static constexpr int kWarpColumns = L::kThreads / 32 / P::kWarpRows;
  static constexpr int kDown = P::kRows / P::kWarpRows / 16;
  static constexpr int kAcross = P::kColumns / kWarpColumns / 8;

  static FC_DEVICE int warp_row() { return digit<32, P::kWarpRows>(thread_index()) * (16 * kDown); }
  static FC_DEVICE int warp_column() { return digit<32 * P::kWarpRows, kWarpColumns>(thread_index()) * (8 * kAcross); }

  float d_[kDown][kAcross][4] = {};
};

// Loads the fragments of each slice while the one before multiplies, from one step to the next as well.
template <class L, class P>
class TensorMultiplier : public WarpAccumulators<L, P> {
  using Base = WarpAccumulators<L, P>;
  using Base::kAcross, Base::kDown;
  static constexpr int kSlices = P::kStepBytes / kSliceBytes;

 public:
  static constexpr int kFillParts = kSlices - 1;

  template <class Stage>
  FC_DEVICE void start(const Stage& stage) {
    load(stage, 0);
  }

  template <class Stage, class Fill, class Advance>
  FC_DEVICE void multiply(const Stage& stage, Fill fill, Advance advance) {
#pragma unroll
    for (int slice = 0; slice < kFillParts; ++slice) {
      load(stage, slice + 1);
      fill(slice);
      multiply(fragments_[slice % 2]);
    }
    load(advance(), 0);
    multiply(fragments_[1]);
  }

 private:
  struct Fragments {
    u32 rows[kDown][4];
    u32 columns[kAcross / 2][4];
  };
  struct Parts {
    u32 high[4];
    u32 low[4];
  };

  template <class Stage>
  FC_DEVICE void load(const Stage& stage, int slice) {
    Fragments& to = fragments_[slice % 2];
#pragma unroll
    for (int i = 0; i < kDown; ++i) stage.a.template load_fragment<false>(to.rows[i], Base::warp_row() + 16 * i, slice);
#pragma unroll
    for (int j = 0; j < kAcross / 2; ++j)
      stage.b.template load_fragment<true>(to.columns[j], Base::warp_column() + 16 * j, slice);
  }

  static FC_DEVICE Parts parts_of(const u32 (&fragment)[4]) {
    Parts parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float x = from_bits(fragment[i]);
      if constexpr (P::kArithmetic == Arithmetic::split) {
        parts.high[i] = to_bits(x + 0.0f) & ~0x1FFFU;  // truncating cannot overflow; the sum keeps a NaN a NaN
        parts.low[i] = to_bits(x - from_bits(parts.high[i]));
      } else {
        parts.high[i] = P::kOperands == Operands::tf32 ? round_to_tf32(x) : fragment[i];
      }
    }
    return parts;
  }

  FC_DEVICE void multiply(const Fragments& fragments) {
    Parts rows[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i) rows[i] = parts_of(fragments.rows[i]);
#pragma unroll
    for (int j = 0; j < kAcross; j += 2) {
      const Parts columns = parts_of(fragments.columns[j / 2]);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) accumulate(this->d_[i / 2][j + i % 2], rows[i / 2], columns, i % 2);
    }
  }

  static FC_DEVICE void accumulate(float (&d)[4], const Parts& a, const Parts& b, int which) {
    if constexpr (P::kArithmetic == Arithmetic::split) {
      // Tensor cores truncate their sums, so each one starts from zero and joins the total by a rounded addition.
      float sum[4] = {};
      warp_mma<Operands::tf32>(sum, a.low, b.high[2 * which], b.high[2 * which + 1]);
      warp_mma<Operands::tf32>(sum, a.high, b.low[2 * which], b.low[2 * which + 1]);
#pragma unroll
      for (float& cross : sum) cross = is_finite(cross) ? cross : 0.0f;  // an infinite factor has no low part
      warp_mma<Operands::tf32>(sum, a.high, b.high[2 * which], b.high[2 * which + 1]);
#pragma unroll
      for (int i = 0; i < 4; ++i) d[i] += sum[i];
    } else {
      warp_mma<P::kOperands>(d, a.high, b.high[2 * which], b.high[2 * which + 1]);
    }
  }

  Fragments fragments_[2];
};

template <class L, class P>
class PlainMultiplier : public WarpAccumulators<L, P> {
  using Base = WarpAccumulators<L, P>;
  using Base::kAcross, Base::kDown;

 public:
  static constexpr int kFillParts = 1;

  template <class Stage>
  FC_DEVICE void start(const Stage& /*stage*/) {}

  template <class Stage, class Fill, class Advance>
  FC_DEVICE void multiply(const Stage& stage, Fill fill, Advance advance) {
    fill(0);
#pragma unroll 1
    for (int k = 0; k < P::kStepBytes / 4; k += 4) multiply_four(stage, k);
    advance();
  }

 private:
  template <class Stage>
  FC_DEVICE void multiply_four(const Stage& stage, int k) {
    const int first_row = Base::warp_row() + digit<4, 8>(thread_index());
    const int first_column = Base::warp_column() + digit<1, 4>(thread_index()) * 2;
    Words<16> rows[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) rows[i] = stage.a.load_four(first_row + 8 * i, k);
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      const Words<16> column = stage.b.load_four(first_column + j / 2 * 8 + j % 2, k);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        float& d = this->d_[i / 2][j / 2][i % 2 * 2 + j % 2];
#pragma unroll
        for (int n = 0; n < 4; ++n) d = fmaf(from_bits(rows[i].word[n]), from_bits(column.word[n]), d);
      }
    }
  }
};

template <class L, class P>
FC_DEVICE auto make_multiplier() {
  if constexpr (P::kArithmetic == Arithmetic::fma)
    return PlainMultiplier<L, P>();
  else
    return TensorMultiplier<L, P>();
}

}  // namespace fc
