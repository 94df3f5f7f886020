// The order of K in a patch loop: chunks of channels (one patch each), phases, taps, and the cells of a pixel.
//
// A plain convolution has one phase. A transposed one has a phase, with columns of its own, for each output position
// within a stride, and each of those multiplies only the taps that reach it.
#pragma once

#include "fusechain/sources/product/patch/patch.cuh"
#include "fusechain/sources/product/ring.cuh"

namespace fc {

// A step is a line of the weights: eight cells, for four instructions. Each phase starts a new one.
template <class L, class P, class A>
class PatchSteps {
  using Pixels = Patch<L, P, A>;
  static constexpr int first_tap(int phase) { return phase == 0 ? 0 : first_tap(phase - 1) + A::kPhaseTaps[phase - 1]; }
  static constexpr int first_step(int phase) {
    return phase == 0 ? 0 : first_step(phase - 1) + ceil_div(A::kPhaseTaps[phase - 1] * A::kCells, 8);
  }

 public:
  static constexpr int kChunks = ceil_div(A::kChannels, Pixels::kChannels);
  static constexpr int kPhases = sizeof(A::kPhaseTaps) / sizeof(int);
  static constexpr int kCount = first_step(kPhases);  // of one chunk
  static constexpr int kWidth = P::kColumns / kPhases;
  static constexpr int kPlanes = P::kSplit ? 2 : 1;

  template <int Number>
  struct Phase {
    static constexpr int kCells = A::kPhaseTaps[Number] * A::kCells;
    static constexpr int kFirstTap = first_tap(Number);
    static constexpr int kFirstStep = first_step(Number);
  };

  struct Weights {
    char plane[kPlanes][kWidth * kLineBytes];
  };

  // For each step, how far its even cells and its odd ones lie from a row's first pixel. A planar patch has only the
  // first four, as what to add to a descriptor.
  using Distances = Words<16>[kCount][2];

  template <int Threads, int Number = 0>
  static FC_DEVICE void tabulate(Distances& distances) {
    using F = Phase<Number>;
#pragma unroll 1
    for (int cell = thread_index(); cell < (F::kCells + 7) / 8 * 8; cell += Threads) {
      u32 entry = distance<F>(cell < F::kCells ? cell : 0);
      if constexpr (A::kIsPlanar)
        entry = descriptor_step(entry, cell + 1 < F::kCells ? distance<F>(cell + 1) - entry : Pixels::kCellPitch);
      distances[F::kFirstStep + cell / 8][cell % 2].word[cell / 2 % 4] = entry;
    }
    if constexpr (Number + 1 < kPhases) tabulate<Threads, Number + 1>(distances);
  }

 private:
  // What moves a plain descriptor's start by `bytes`, and puts its second cell `gap` bytes after the first.
  static FC_DEVICE u32 descriptor_step(u32 bytes, u32 gap) { return bytes / 16 | gap / 16 << 16; }

  template <class F>
  static FC_DEVICE u32 distance(int cell) {
    return Pixels::place(A::pixel_of_tap(F::kFirstTap + cell / A::kCells)) + cell % A::kCells * Pixels::kCellPitch;
  }
};

}  // namespace fc
