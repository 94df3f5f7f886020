// Multiplying 64 filters for each warpgroup by the pixels of a patch, both of which wgmma reads where they lie in
// shared memory.
//
// The filters are the instruction's rows, so a thread ends up with two channels of many pixels, and a warp with whole
// lines of 16 channels. That suits channels-first results, and whatever works per channel.
#pragma once

#include "fusechain/primitives/wgmma.cuh"
#include "fusechain/sources/product/patch/steps.cuh"

namespace fc {

// The descriptor with its start `units` multiples of 16 bytes later. Nothing carries into the upper word, which stays a
// constant for the compiler.
FC_DEVICE u64 advanced(u64 descriptor, u32 units) {
  return descriptor >> 32 << 32 | (static_cast<u32>(descriptor) + units);
}

// One thread's share of a tile. `A::kRun` rows of the tile are neighbours in the patch, and so share an instruction.
template <class L, class P, class A, class Loaders>
class FilterMultiplier {
  using Pixels = Patch<L, P, A>;
  using Steps = PatchSteps<L, P, A>;
  using Ring = typename Loaders::Ring;
  static constexpr int kRuns = P::kRows / A::kRun;
  using Sums = float[kRuns][A::kRun / 2];

 public:
  FC_DEVICE FilterMultiplier(typename Ring::Cursor& weights, RingCursor<A::kPatches>& patch)
      : weights_(weights), patch_(patch) {}

  // Starts all the tile's instructions, between the two calls. One step is always in flight, from one patch to the
  // next as well.
  template <class Begin, class End>
  FC_DEVICE void multiply(Begin begin_turn, End end_turn) {
#pragma unroll
    for (Sums& sums : sums_) pin_all(sums);
    distances_ = look_up(0);
    begin_turn();
#pragma unroll 1
    for (int chunk = 0; chunk < Steps::kChunks; ++chunk) {
      // Otherwise the descriptors are worked out per lane, and moved to uniform registers between instructions.
      patch_.slot = warp_uniform(patch_.slot);
      weights_.slot = warp_uniform(weights_.slot);
      Loaders::shared().gathered.wait_until_full(patch_);
      multiply_phases(plain_descriptor(Loaders::shared().patches[patch_.slot]), [&] {
        if (chunk == Steps::kChunks - 1) end_turn();
      });
      patch_ = patch_.next();
      holds_patch_ = true;
    }
  }

  FC_DEVICE void finish() {
    wgmma_wait<0>();
#pragma unroll
    for (Sums& sums : sums_) pin_all(sums);
    release();
  }

  // The sum that the first thread has at this place in the tile. Each other thread has its own as far from its first.
  FC_DEVICE float at(int row, int column) const {
    return sums_[column / Steps::kWidth][row / A::kRun][row % A::kRun / 8 * 4 + column % 16 / 8 * 2 + row % 2];
  }

 private:
  template <int Number = 0, class LastStep>
  FC_DEVICE void multiply_phases(u64 pixels, LastStep before_last_step) {
    using Phase = typename Steps::template Phase<Number>;
    if constexpr (Phase::kCells > 0) multiply_phase<Phase>(sums_[Number], pixels, before_last_step);
    if constexpr (Number + 1 < Steps::kPhases) multiply_phases<Number + 1>(pixels, before_last_step);
  }

  // Tensor cores truncate their sums, so a split product starts afresh every 64 terms and adds that to the total.
  template <class Phase, class LastStep>
  FC_DEVICE void multiply_phase(Sums& total, u64 pixels, LastStep& before_last_step) {
    constexpr int kWholeSteps = (Phase::kCells - 1) / 8;
    constexpr int kLastStep = Phase::kFirstStep + kWholeSteps;
    Sums recent = {};
    Sums& d = P::kSplit ? recent : total;
    const auto accumulates = [](int step) { return P::kSplit ? step % 2 == 1 : Steps::kChunks > 1 || step > 0; };
#pragma unroll 1
    for (int step = 0; step < kWholeSteps; ++step) {
      Ring::wait_until_full(weights_);
      multiply_step<4>(d, pixels, Phase::kFirstStep + step + 1, accumulates(step));
      if (P::kSplit && step % 2 == 1) add(total, recent);
    }
    Ring::wait_until_full(weights_);
    if constexpr (kLastStep + 1 == Steps::kCount) before_last_step();
    multiply_step<ceil_div(Phase::kCells, 2) - 4 * kWholeSteps>(d, pixels, (kLastStep + 1) % Steps::kCount,
                                                                accumulates(kWholeSteps));
    if constexpr (P::kSplit) add(total, recent);
  }

  static FC_DEVICE Words<16> look_up(int step) { return load_words<16>(&Loaders::shared().distances[step][0]); }

  // The high plane comes first, so that a sum which overflows does so with the sign of its large terms.
  template <int Instructions>
  FC_DEVICE void multiply_step(Sums& d, u64 pixels, int next_step, bool accumulates) {
    const Words<16> following = look_up(next_step);
    const u64 weights = advanced(own_filters_, weights_.slot * (sizeof(typename Steps::Weights) / 16));
    issue<P::kOperands, Instructions>(d, weights, pixels, distances_, accumulates);
    if constexpr (P::kSplit) {
      issue<Operands::bf16, Instructions>(d, advanced(weights, Steps::kWidth * kLineBytes / 16),
                                          advanced(pixels, Pixels::kPlaneBytes / 16), distances_, true);
    }
    wgmma_commit();
    distances_ = following;
    wgmma_wait<1>();
    release();
    weights_ = weights_.next();
    holds_weights_ = !P::kKeepsWeights;
  }

  template <Operands Type, int Instructions>
  static FC_DEVICE void issue(Sums& d, u64 weights, u64 pixels, const Words<16>& distances, bool accumulates) {
    wgmma_fence();
#pragma unroll
    for (int i = 0; i < Instructions; ++i) {
      const u64 tap = advanced(pixels, distances.word[i]);
#pragma unroll
      for (int run = 0; run < kRuns; ++run) {
        warpgroup_mma<Type, A::kRun, false, false>(d[run], advanced(weights, 2 * i),
                                                   advanced(tap, Pixels::place(A::pixel_of_row(run * A::kRun)) / 16),
                                                   accumulates || i > 0);
      }
    }
  }

  // What the last step that has finished was reading.
  FC_DEVICE void release() {
    if (holds_weights_) Ring::release(weights_.previous());
    if (holds_patch_) Loaders::shared().gathered.mark_empty(patch_.previous());
    holds_weights_ = holds_patch_ = false;
  }

  static FC_DEVICE void pin_all(Sums& d) {
#pragma unroll
    for (int run = 0; run < kRuns; ++run) pin(d[run]);
  }

  static FC_DEVICE void add(Sums& total, Sums& recent) {
    wgmma_wait<0>();
    pin_all(recent);
#pragma unroll
    for (int i = 0; i < P::kRows / 2; ++i) total[i % kRuns][i / kRuns] += recent[i % kRuns][i / kRuns];
  }

  typename Ring::Cursor& weights_;
  RingCursor<A::kPatches>& patch_;
  const u64 own_filters_ = matrix_descriptor(
      Ring::stage({}).plane[0] + (Steps::kWidth > 64 ? warp_uniform(digit<128>(thread_index())) * 64 * kLineBytes : 0));
  Words<16> distances_;
  bool holds_weights_ = false;
  bool holds_patch_ = false;
  Sums sums_[Steps::kPhases] = {};
};

}  // namespace fc
