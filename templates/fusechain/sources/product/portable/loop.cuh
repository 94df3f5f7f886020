// The main loop for any target, operand layout and alignment: cp.async into a ring of stages, then mma.sync or FMA.
#pragma once

#include "fusechain/sources/product/tile.cuh"

namespace fc {

enum class Arithmetic {
  tensor,  // one tensor-core product; float32 operands are rounded to tf32
  split,   // three tf32 products of high and low parts
  fma,
};

// The defaults of a generated operand, which adds `rows()` and `offset(batch, row, k)`.
template <class T>
struct Factor {
  using Element = T;
  // Whether memory runs along K or along the rows, and how many elements one copy moves that way.
  static constexpr bool kKMajor = true;
  static constexpr int kRun = 1;
  template <class Index>
  static FC_DEVICE bool contains(Index /*batch*/, Index /*row*/, Index /*k*/) {
    return true;
  }
};

// `Rows` rows of one operand over 64 bytes of K, in shared memory, in the orientation of global memory.
template <class L, class P, class F, int Rows>
class FactorTile {
  using T = typename F::Element;
  using Index = typename L::Index;
  static constexpr int kSize = sizeof(T);

 public:
  static constexpr int kDepth = 64 / kSize;

  FC_DEVICE void fill(const T* data, Index batch, Index first_row, Index first_k) {
    constexpr int kPerLine = kLine / F::kRun;
    constexpr int kCopies = kLines * kPerLine;
    constexpr int kBytes = F::kRun * kSize;
#pragma unroll
    for (int first = 0; first < kCopies; first += L::kThreads) {
      const int copy = first + thread_index();
      if (kCopies % L::kThreads != 0 && copy >= kCopies) break;
      const int line = digit<kPerLine>(copy);
      const int position = digit<1, kPerLine>(copy) * F::kRun;
      const Index row = first_row + (F::kKMajor ? line : position);
      const Index k = first_k + (F::kKMajor ? position : line);
      const bool valid = row < F::rows() && (P::depth() % kDepth == 0 || k < P::depth()) && F::contains(batch, row, k);
      const T* from = valid ? data + F::offset(batch, row, k) : data;
      if constexpr (kBytes >= 4) {
        copy_async<kBytes>(&lines_[line][position], from, valid);
      } else {
        store_words<kBytes>(&lines_[line][position], valid ? load_words<kBytes>(from) : Words<kBytes>{});
      }
    }
  }

  // 16 rows over half the depth, as an A fragment. Registers 0 and 2, and 1 and 3, are also two B fragments.
  FC_DEVICE void load_fragment(u32 (&fragment)[4], int row, int half) const {
    const int lane = thread_index() & 31;
    const int k = half * (kDepth / 2);
    if constexpr (F::kKMajor) {
      load_matrices<false>(fragment, &lines_[row + (lane & 15)][k + (lane >> 4) * (kDepth / 4)]);
    } else if constexpr (kSize == 2) {
      load_matrices<true>(fragment, &lines_[k + (lane & 7) + (lane >> 4) * 8][row + (lane & 8)]);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i)
        fragment[i] = to_bits(lines_[k + (lane & 3) + i / 2 * 4][row + (lane >> 2) + i % 2 * 8]);
    }
  }

  FC_DEVICE Words<16> load_four(int row, int k) const {
    if constexpr (F::kKMajor) return load_words<16>(&lines_[row][k]);
    Words<16> words;
#pragma unroll
    for (int i = 0; i < 4; ++i) words.word[i] = to_bits(lines_[k + i][row]);
    return words;
  }

 private:
  static constexpr int kLines = F::kKMajor ? Rows : kDepth;
  static constexpr int kLine = F::kKMajor ? kDepth : Rows;
  // The padding spreads the lines that one fragment reads over all banks.
  alignas(16) T lines_[kLines][kLine + (F::kKMajor ? 16 / kSize : 8)];
};

// One warp's part of the tile, as 16 x 8 fragments.
template <class L, class P>
class WarpAccumulators {
  static constexpr int kWarpColumns = L::kThreads / 32 / P::kWarpRows;
  static constexpr int kDown = P::kRows / P::kWarpRows / 16;
  static constexpr int kAcross = P::kColumns / kWarpColumns / 8;

 public:
  template <class A, class B>
  FC_DEVICE void multiply(const A& a, const B& b) {
    if constexpr (P::kArithmetic == Arithmetic::fma) {
#pragma unroll 1
      for (int k = 0; k < A::kDepth; k += 4) multiply_plainly(a, b, k);
    } else {
#pragma unroll
      for (int half = 0; half < 2; ++half) multiply_fragments(a, b, half);
    }
  }

  FC_DEVICE void stage() const {
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      Staging<L, P>().put(warp_row() + i / kAcross * 16, warp_column() + i % kAcross * 8, d_[i / kAcross][i % kAcross]);
    }
  }

 private:
  static FC_DEVICE int warp_row() { return digit<32, P::kWarpRows>(thread_index()) * (16 * kDown); }
  static FC_DEVICE int warp_column() { return digit<32 * P::kWarpRows>(thread_index()) * (8 * kAcross); }
  static FC_DEVICE int lane_row() { return warp_row() + digit<4, 8>(thread_index()); }
  static FC_DEVICE int lane_column() { return warp_column() + digit<1, 4>(thread_index()) * 2; }

  struct Parts {
    u32 high[4];
    u32 low[4];
  };

  template <class Tile>
  static FC_DEVICE Parts load_parts(const Tile& tile, int row, int half) {
    Parts parts;
    tile.load_fragment(parts.high, row, half);
#pragma unroll
    for (int i = 0; i < 4 && P::kOperands == Operands::tf32; ++i) {
      const float x = from_bits(parts.high[i]);
      if constexpr (P::kArithmetic == Arithmetic::split) {
        parts.high[i] = to_bits(x + 0.0f) & ~0x1FFFU;  // truncating cannot overflow; the sum keeps a NaN a NaN
        parts.low[i] = to_bits(x - from_bits(parts.high[i]));
      } else {
        parts.high[i] = round_to_tf32(x);
      }
    }
    return parts;
  }

  template <class A, class B>
  FC_DEVICE void multiply_fragments(const A& a, const B& b, int half) {
    Parts rows[kDown];
#pragma unroll
    for (int i = 0; i < kDown; ++i) rows[i] = load_parts(a, warp_row() + 16 * i, half);
#pragma unroll
    for (int j = 0; j < kAcross; j += 2) {
      const Parts columns = load_parts(b, warp_column() + 8 * j, half);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) accumulate(d_[i / 2][j + i % 2], rows[i / 2], columns, i % 2);
    }
  }

  static FC_DEVICE void accumulate(float (&d)[4], const Parts& a, const Parts& b, int which) {
    if constexpr (P::kArithmetic == Arithmetic::split) {
      // Tensor cores truncate their sums, so each one starts from zero and joins the total by a rounded addition.
      float sum[4] = {};
      warp_mma<Operands::tf32>(sum, a.low, b.high[which], b.high[which + 2]);
      warp_mma<Operands::tf32>(sum, a.high, b.low[which], b.low[which + 2]);
#pragma unroll
      for (float& cross : sum) cross = is_finite(cross) ? cross : 0.0f;  // an infinite factor has no low part
      warp_mma<Operands::tf32>(sum, a.high, b.high[which], b.high[which + 2]);
#pragma unroll
      for (int i = 0; i < 4; ++i) d[i] += sum[i];
    } else {
      warp_mma<P::kOperands>(d, a.high, b.high[which], b.high[which + 2]);
    }
  }

  template <class A, class B>
  FC_DEVICE void multiply_plainly(const A& a, const B& b, int k) {
    Words<16> rows[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) rows[i] = a.load_four(lane_row() + 8 * i, k);
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      const Words<16> column = b.load_four(lane_column() + j / 2 * 8 + j % 2, k);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        float& d = d_[i / 2][j / 2][i % 2 * 2 + j % 2];
#pragma unroll
        for (int n = 0; n < 4; ++n) d = fmaf(from_bits(rows[i].word[n]), from_bits(column.word[n]), d);
      }
    }
  }

  float d_[kDown][kAcross][4] = {};
};

// The staged tile takes the ring's place, so a tile's loads start only after the stages of the one before.
template <class L, class P, class A, class B, class Prepare, class Stages>
FC_DEVICE void portable_product(const typename A::Element* a, const typename B::Element* b, Prepare prepare,
                                Stages stages) {
  struct Stage {
    FactorTile<L, P, A, P::kRows> a;
    FactorTile<L, P, B, P::kColumns> b;
  };
  constexpr int kStepDepth = decltype(Stage::a)::kDepth;
  const int steps = digit<kStepDepth>(P::depth() - 1) + 1;
  Stage* const ring = reinterpret_cast<Stage*>(shared_memory());
  follow_previous_launch();

  TileOrder<L, P>::for_each([&](const TilePlace<L>& tile) {
    const auto corner = L::origin_of(tile.block);
    WarpAccumulators<L, P> accumulators;
#pragma unroll 1
    for (int step = 1 - P::kStages; step < steps; ++step) {
      wait_copies<P::kStages - 2>();
      sync_stages<L>();
      if (const int ahead = step + P::kStages - 1; ahead < steps) {
        Stage& stage = ring[digit<1, P::kStages>(ahead)];
        const auto k = typename L::Index{ahead} * kStepDepth;
        stage.a.fill(a, P::batch(corner), P::row(corner), k);
        stage.b.fill(b, P::batch(corner), P::column(corner), k);
      }
      commit_copies();
      if (step < 0) continue;
      const Stage& stage = ring[digit<1, P::kStages>(step)];
      accumulators.multiply(stage.a, stage.b);
    }
    prepare_stages(tile, prepare);
    sync_stages<L>();
    accumulators.stage();
    sync_stages<L>();
    run_stages(tile, stages, Staging<L, P>(), [] {});
  });
}

}  // namespace fc
