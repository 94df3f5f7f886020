// Multiplying patches by a ring of weights with wgmma, each tap's pixels going straight from the patch to registers.
//
// K runs over chunks of channels (one patch each), phases, taps, and the cells of a pixel. A plain convolution has one
// phase. A transposed one has a phase, with columns of its own, for each output position within a stride, and each of
// those multiplies only the taps that reach it.
#pragma once

#include "fusechain/primitives/wgmma.cuh"
#include "fusechain/sources/product/patch/patch.cuh"
#include "fusechain/sources/product/ring.cuh"
#include "fusechain/sources/product/tile.cuh"

namespace fc {

// One thread's share of a tile. Two warpgroups take part, each with one or two parts of 64 rows.
template <class L, class P, class A>
class PatchMultiplier {
  using Pixels = Patch<L, P, A>;
  static constexpr int kPhases = sizeof(A::kPhaseTaps) / sizeof(int);
  static constexpr int kParts = P::kRows / 128;

  // A step is a line of the weights: eight cells, for four instructions. Each phase starts a new one.
  static constexpr int first_tap(int phase) { return phase == 0 ? 0 : first_tap(phase - 1) + A::kPhaseTaps[phase - 1]; }
  static constexpr int first_step(int phase) {
    return phase == 0 ? 0 : first_step(phase - 1) + ceil_div(A::kPhaseTaps[phase - 1] * A::kCells, 8);
  }
  template <int Number>
  struct Phase {
    static constexpr int kCells = A::kPhaseTaps[Number] * A::kCells;
    static constexpr int kFirstTap = first_tap(Number);
    static constexpr int kFirstStep = first_step(Number);
  };

 public:
  static constexpr int kWidth = P::kColumns / kPhases;
  static constexpr int kPlanes = P::kSplit ? 2 : 1;
  static constexpr int kSteps = first_step(kPhases);

  struct Stage {
    char b[kPlanes][kWidth * kLineBytes];
  };
  using Ring = StageRing<P, Stage>;
  // For each step, how far its even cells and its odd ones lie from a row's first pixel. Half a warp reads each.
  using Distances = Words<16>[kSteps][2];

  template <int Threads, int Number = 0>
  static FC_DEVICE void tabulate(Distances& distances) {
    using F = Phase<Number>;
#pragma unroll 1
    for (int cell = thread_index(); cell < (F::kCells + 7) / 8 * 8; cell += Threads) {
      const int real = cell < F::kCells ? cell : 0;
      distances[F::kFirstStep + cell / 8][cell % 2].word[cell / 2 % 4] =
          Pixels::place(A::pixel_of_tap(F::kFirstTap + real / A::kCells)) + real % A::kCells * 16;
    }
    if constexpr (Number + 1 < kPhases) tabulate<Threads, Number + 1>(distances);
  }

  FC_DEVICE explicit PatchMultiplier(const Distances& distances) : table_(distances) {}

  // Calls `release_patch` once it is read, while the last batch multiplies.
  template <class Release>
  FC_DEVICE void multiply(const char* patch, typename Ring::Cursor& weights, Release release_patch) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int row = warp_top(part) + (thread_index() & 15);
      rows_[part] = patch + Pixels::place(A::pixel_of_row(A::kRows == P::kRows || row < A::kRows ? row : 0));
    }
    // Otherwise the descriptors are worked out per lane, and moved to uniform registers between instructions.
    weights.slot = warp_uniform(weights.slot);
    multiply_phases(weights, release_patch);
  }

  FC_DEVICE void stage(const Staging<L, P>& staging) const {
#pragma unroll
    for (int i = 0; i < kPhases * kParts; ++i) {
      staging.put(warp_top(i % kParts), i / kParts * kWidth, sums_[i / kParts][i % kParts]);
    }
  }

 private:
  using Sums = float[kParts][kWidth / 2];

  // Fragments are loaded this many at a time, while the batch before them multiplies. A whole step has an even number
  // of batches, and four fragments only where there are registers to spare.
  static constexpr bool kHasRoom = kParts * (kPhases + kPlanes - 1) * kWidth <= (P::kQueuedTiles == 0 ? 256 : 64);
  static constexpr int kBatch = kHasRoom && kParts * kPlanes > 1 ? 4 : 2;

  // One batch of a step that has `Instructions` instructions for each part and plane. The high plane comes first, so
  // that a sum which overflows does so with the sign of its large terms.
  template <int Instructions, int Number>
  struct Batch {
    static constexpr int kPerLayer = ceil_div(Instructions, kBatch);
    static constexpr bool kIsLast = Number + 1 == kPerLayer * kParts * kPlanes;
    static constexpr int kPart = Number / kPerLayer % kParts;
    static constexpr int kPlane = Number / kPerLayer / kParts;
    static constexpr int kFirst = Number % kPerLayer * kBatch;
    static constexpr int kCount = kFirst + kBatch < Instructions ? kBatch : Instructions - kFirst;
    static constexpr int kBuffer = Number % 2;
  };

  static FC_DEVICE int warp_top(int part) {
    return (digit<128, 2>(thread_index()) * kParts + part) * 64 + digit<32, 4>(thread_index()) * 16;
  }

  template <int Number = 0, class Release>
  FC_DEVICE void multiply_phases(typename Ring::Cursor& weights, Release& release_patch) {
    if constexpr (Phase<Number>::kCells > 0) multiply_phase<Phase<Number>>(sums_[Number], weights, release_patch);
    if constexpr (Number + 1 < kPhases) multiply_phases<Number + 1>(weights, release_patch);
  }

  // Steps are short, so one batch is always in flight, from one step to the next as well. But tensor cores truncate
  // their sums, so a split product starts afresh every 64 terms and adds that to the total.
  template <class F, class Release>
  FC_DEVICE void multiply_phase(Sums& total, typename Ring::Cursor& weights, Release& release_patch) {
    constexpr int kWholeSteps = (F::kCells - 1) / 8;
    Sums recent = {};
    Sums& d = P::kSplit ? recent : total;
    distances_ = look_up(F::kFirstStep);
    load<Batch<4, 0>>();
    pin_all(d);
#pragma unroll 1
    for (int step = 0; step < kWholeSteps; ++step, weights = weights.next()) {
      const Words<16> following = look_up(F::kFirstStep + step + 1);
      start_step<8>(d, weights, step);
      distances_ = following;
      wgmma_wait<1>();
      load<Batch<4, 0>>();
      if (P::kSplit && step % 2 == 1) finish(d), add(total, recent);
    }
    start_step<F::kCells - 8 * kWholeSteps>(d, weights, kWholeSteps);
    if constexpr (F::kFirstStep + kWholeSteps + 1 == kSteps) release_patch();
    finish(d);
    release(weights);
    weights = weights.next();
    if constexpr (P::kSplit) add(total, recent);
  }

  FC_DEVICE Words<16> look_up(int step) const { return load_words<16>(&table_[step][digit<16, 2>(thread_index())]); }

  template <class B, int I = 0>
  FC_DEVICE void load() {
    load_matrices<false>(fragments_[B::kBuffer][I],
                         rows_[B::kPart] + distances_.word[B::kFirst + I] + B::kPlane * Pixels::kPlaneBytes);
    if constexpr (I + 1 < B::kCount) load<B, I + 1>();
  }

  // The first batch's fragments are loaded already. The step before ends on the way.
  template <int Cells, int Number = 0>
  FC_DEVICE void start_step(Sums& d, const typename Ring::Cursor& weights, int step) {
    constexpr int kInstructions = ceil_div(Cells, 2);
    using B = Batch<kInstructions, Number>;
    if constexpr (Cells % 2 == 1 && B::kFirst + B::kCount == kInstructions) {
      u32(&half_empty)[4] = fragments_[B::kBuffer][B::kCount - 1];
      half_empty[2] = half_empty[3] = opaque(0);
    }
    if constexpr (Number == 0) Ring::wait_until_full(weights);
    wgmma_fence();
    const bool accumulates = !P::kSplit || step % 2 == 1 || B::kPlane + B::kFirst > 0;
    issue<B>(d[B::kPart], Ring::stage(weights).b[B::kPlane], accumulates);
    wgmma_commit();
    if constexpr (Number == 0 || !B::kIsLast) wgmma_wait<1>();
    if constexpr (!B::kIsLast) load<Batch<kInstructions, Number + 1>>();
    if (Number == 0 && step > 0) release(weights.previous());
    if constexpr (!B::kIsLast) start_step<Cells, Number + 1>(d, weights, step);
  }

  template <class B, int I = 0>
  FC_DEVICE void issue(float (&d)[kWidth / 2], const char* b, bool accumulate) const {
    const u32(&a)[4] = fragments_[B::kBuffer][I];
    warpgroup_mma<B::kPlane == 0 ? P::kOperands : Operands::bf16, kWidth>(
        d, a[0], a[1], a[2], a[3], matrix_descriptor(b) + (B::kFirst + I) * 2, accumulate);
    if constexpr (I + 1 < B::kCount) issue<B, I + 1>(d, b, true);
  }

  static FC_DEVICE void finish(Sums& d) {
    wgmma_wait<0>();
    pin_all(d);
  }

  static FC_DEVICE void release(const typename Ring::Cursor& weights) {
    if constexpr (!P::kKeepsWeights) Ring::release(weights);
  }

  static FC_DEVICE void pin_all(Sums& d) {
#pragma unroll
    for (int part = 0; part < kParts; ++part) pin(d[part]);
  }

  static FC_DEVICE void add(Sums& total, const Sums& d) {
#pragma unroll
    for (int i = 0; i < kParts * kWidth / 2; ++i) total[i % kParts][i / kParts] += d[i % kParts][i / kParts];
  }

  const Distances& table_;
  const char* rows_[kParts];
  Words<16> distances_;
  u32 fragments_[2][kBatch][4];
  Sums sums_[kPhases] = {};
};

}  // namespace fc
