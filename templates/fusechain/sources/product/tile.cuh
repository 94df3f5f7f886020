// A finished tile of a product, as the stages see it.
//
// Accumulators that are *staged* go through shared memory. The stages then use whichever layout suits the output and
// the statistics, in rolled loops, with the accumulators' registers free for loads. *Unstaged* ones spare that trip,
// and the stages take the tensor core's layout.
#pragma once

#include "fusechain/primitives/cluster.cuh"
#include "fusechain/primitives/mma.cuh"
#include "fusechain/sources/product/tile_order.cuh"
#include "fusechain/stages/resident.cuh"
#include "fusechain/stages/statistic.cuh"
#include "fusechain/stages/turned_store.cuh"

namespace fc {

// The finished tile, in shared memory.
template <class L, class P>
class Staging {
 public:
  // Where there are several copies, `offset` bytes after the first.
  FC_DEVICE explicit Staging(int offset = 0) : offset_(offset) {}

  FC_DEVICE Staging of_sibling(int sibling) const { return Staging(offset_ + sibling * P::kSiblingBytes); }

  // A warp's accumulators, as tensor cores lay them out: 16 rows and 2 N columns, from this corner.
  template <int N>
  FC_DEVICE void put(int top, int left, const float (&d)[N]) const {
    const Spot own = spot(top + digit<4, 8>(thread_index()), left + digit<1, 4>(thread_index()) * 2);
#pragma unroll
    for (int pair = 0; pair < N / 2; ++pair) {
      float* const first = place(own, spot(pair % 2 * 8, pair / 2 * 8));
      if constexpr (P::kTransposed) {
        first[0] = d[2 * pair];
        first[P::kPitch] = d[2 * pair + 1];
      } else {
        store_words<8>(first, {to_bits(d[2 * pair]), to_bits(d[2 * pair + 1])});
      }
    }
  }

  // Each block of the cluster has staged all its rows, for one part of K. This adds up the block's own, in order.
  FC_DEVICE void add_parts() const {
    constexpr int kRunsInLine = (P::kTransposed ? P::kRows : P::kColumns) / 4;
    constexpr int kRuns = P::kRows * P::kColumns / 4;
    const auto for_each_run = [&](auto body) {
#pragma unroll
      for (int first = 0; first < kRuns; first += L::kThreads) {
        const int run = first + thread_index();
        const Spot further = {digit<kRunsInLine>(run), digit<1, kRunsInLine>(run) * 4};
        const Spot corner = spot(first_own_row(), 0);
        if (first + L::kThreads <= kRuns || run < kRuns)
          body(place({corner.line + further.line, corner.position + further.position}, {}), first / L::kThreads);
      }
    };
    // Loads that followed a store would wait for it. The stores in turn show that every load is back.
    Words<16> totals[ceil_div(kRuns, L::kThreads)];
    for_each_run([&](const float* own, int turn) {
      totals[turn] = load_words<16>(in_peer(own, 0));
#pragma unroll
      for (int part = 1; part < P::kParts; ++part) {
        const Words<16> sums = load_words<16>(in_peer(own, part));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          totals[turn].word[i] = to_bits(from_bits(totals[turn].word[i]) + from_bits(sums.word[i]));
      }
    });
    for_each_run([&](float* own, int turn) { store_words<16>(own, totals[turn]); });
  }

  // `first` counts from the tile's corner.
  FC_DEVICE Fragment<L, L::kAll> get(const typename L::Point& first) const {
    const Spot own = spot(first_own_row() + P::row(first), P::column(first));
    Fragment<L, L::kAll> fragment;
#pragma unroll
    for (int slot = 0; slot < fragment.kSlots; slot += kWidth) {
      const auto further = L::template point<L::kAll>({}, slot);
      const auto words = load_words<4 * kWidth>(place(own, spot(P::row(further), P::column(further))));
#pragma unroll
      for (int i = 0; i < kWidth; ++i) fragment.value[slot + i] = from_bits(words.word[i]);
    }
    return fragment;
  }

 private:
  static constexpr int kWidth = P::kStagedRun;
  // With 32 bytes per thread, lanes four apart would meet in a bank; every other 128 bytes swap their halves instead.
  static constexpr bool kSwaps = L::template kTiling<0>.vector == 8;

  struct Spot {
    int line;
    int position;
  };
  static FC_DEVICE int first_own_row() { return own_part<P>() * P::kRows; }
  static FC_DEVICE Spot spot(int row, int column) { return P::kTransposed ? Spot{column, row} : Spot{row, column}; }

  // A thread's `own` spot gives one address, and each constant `further` an offset within the instruction.
  FC_DEVICE float* place(Spot own, Spot further) const {
    float* const line = reinterpret_cast<float*>(shared_memory() + P::kStagingOffset + offset_) + own.line * P::kPitch;
    if constexpr (!kSwaps) return line + own.position + (further.line * P::kPitch + further.position);
    const int position = own.position + further.position % 64;
    return line + (position ^ (position >> 3 & 4)) + (further.line * P::kPitch + further.position / 64 * 64);
  }

  int offset_;
};

template <class L, class P, class Release>
struct ProductTile : Tile<L> {
  // Then the stages read it just once, and hold it in registers.
  static constexpr bool kIsOneChunk = L::kSteps * L::kSlices == 1 && P::kSiblings == 1;

  template <Tier T>
  FC_DEVICE auto product(const Chunk<L, T>& chunk, int sibling = 0) const {
    const auto fragment =
        staging.of_sibling(sibling).get(L::at_step(L::first_of({}, thread_index(), slice), chunk.step));
    if constexpr (kIsOneChunk) release();
    return fragment;
  }

  int slice;
  Staging<L, P> staging;
  Release release;
};

// Shortly before a tile's product is finished, lets the stages send for their operands.
template <class L, class Prepare>
FC_DEVICE void prepare_stages(const TilePlace<L>& place, Prepare& prepare) {
#pragma unroll 1
  for (int slice = 0; place.is_real && slice < L::kSlices; ++slice) prepare(Tile<L>(place.block, slice));
}

// Runs the stages over a tile that is staged whole, and calls `release` once they have read it for the last time.
template <class L, class P, class Stages, class Release>
FC_DEVICE void run_stages(const TilePlace<L>& place, Stages& stages, Staging<L, P> staging, Release release) {
  using Slice = ProductTile<L, P, Release>;
#pragma unroll 1
  for (int slice = 0; place.is_real && slice < L::kSlices; ++slice) {
    Slice tile = {Tile<L>(place.block, slice), slice, staging, release};
    stages(tile);
  }
  if (!Slice::kIsOneChunk || !place.is_real) release();
}

// The last instructions may still be running, so that the stages can send for their parameters meanwhile.
template <class L, class P, class Sums>
struct UnstagedTile : Tile<L> {
  FC_DEVICE auto product(const Tile<L>& /*chunk*/) const {
    sums.finish();
    Fragment<L, L::kAll> fragment;
#pragma unroll
    for (int slot = 0; slot < fragment.kSlots; ++slot) {
      const auto point = L::template point<L::kAll>({}, slot);
      fragment.value[slot] = sums.at(P::row(point), P::column(point));
    }
    return fragment;
  }

  Sums& sums;
};

template <class P, class L, class Stages, class Sums>
FC_DEVICE void run_unstaged(const TilePlace<L>& place, Stages& stages, Sums& sums) {
  UnstagedTile<L, P, Sums> tile = {Tile<L>(place.block), sums};
  if (place.is_real) return stages(tile);
  sums.finish();
}

}  // namespace fc
