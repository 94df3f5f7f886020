// Multiplying patches by a ring of weights with wgmma, each tap's pixels going straight from the patch to registers.
#pragma once

#include "fusechain/primitives/wgmma.cuh"
#include "fusechain/sources/product/patch/steps.cuh"
#include "fusechain/sources/product/tile.cuh"

namespace fc {

// One thread's share of a tile. Two warpgroups take part, each with one or two parts of 64 rows.
template <class L, class P, class A, class Ring>
class PatchMultiplier {
  using Pixels = Patch<L, P, A>;
  using Steps = PatchSteps<L, P, A>;
  using Distances = typename Steps::Distances;
  template <int Number>
  using Phase = typename Steps::template Phase<Number>;
  static constexpr int kPhases = Steps::kPhases;
  static constexpr int kWidth = Steps::kWidth;
  static constexpr int kPlanes = Steps::kPlanes;
  static constexpr int kParts = P::kRows / 128;

 public:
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
    if constexpr (F::kFirstStep + kWholeSteps + 1 == Steps::kCount) release_patch();
    finish(d);
    release(weights);
    weights = weights.next();
    if constexpr (P::kSplit) add(total, recent);
  }

  // Half a warp reads the even cells, and half the odd ones.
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
    issue<B>(d[B::kPart], Ring::stage(weights).plane[B::kPlane], accumulates);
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
