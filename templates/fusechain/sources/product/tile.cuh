// What the main loops share: the order of tiles, and the hand-over of a finished tile to the stages.
//
// Accumulators go through shared memory, so the stages never see a tensor core's fragment layout. They use whichever
// layout suits the output and the statistics, in rolled loops, with the accumulators' registers free for loads.
#pragma once

#include "fusechain/primitives/mma.cuh"
#include "fusechain/stages/resident.cuh"
#include "fusechain/stages/statistic.cuh"

namespace fc {

// The defaults of a generated product. It adds, for its dimensions, which are rows (of A) and which columns (of B),
// the tile's size, `row`, `column` and `batch` of a point, and where and with what pitch the tile is staged.
struct ProductDefaults {
  // A cluster's blocks take adjacent tiles, and share the operand that these have in common.
  static constexpr int kClusterRows = 1;
  static constexpr int kClusterColumns = 1;
  // Where the stages have warps of their own, how many staged tiles may wait for them.
  static constexpr int kQueuedTiles = 0;
  // Whether every tile has the same B, and all of it stays in shared memory.
  static constexpr bool kKeepsWeights = false;
  // Whether a staged line is a column of the tile, because the output's fastest dimension is a row dimension.
  static constexpr bool kTransposed = false;
};

template <class L>
struct TilePlace {
  typename L::Point block;
  // A cluster at the edge may have a block with no tile of its own. That one repeats its peer's product, since TMA
  // fills rows past the end at half the speed that it fetches others.
  bool is_real;
};

// Tiles are numbered by cluster. They go down a band of `P::kBand` rows, then across, so that those in flight share
// operands in L2.
template <class L, class P>
struct TileOrder {
  static constexpr int kCluster = P::kClusterRows * P::kClusterColumns;
  static constexpr Dims kBatchDims = L::kAll & ~P::kRowDims & ~P::kColumnDims;

  static FC_DEVICE int down() {
    return digit<P::kClusterRows>(L::template blocks<P::kRowDims>() + P::kClusterRows - 1);
  }
  static FC_DEVICE int across() {
    return digit<P::kClusterColumns>(L::template blocks<P::kColumnDims>() + P::kClusterColumns - 1);
  }
  static FC_DEVICE int count() { return L::template blocks<kBatchDims>() * down() * across(); }
  static FC_DEVICE int first() { return digit<kCluster>(block_index()); }

  static FC_DEVICE TilePlace<L> locate(int number) {
    const int row_tiles = L::template blocks<P::kRowDims>();
    const int column_tiles = L::template blocks<P::kColumnDims>();
    const int rank = digit<1, kCluster>(block_index());
    const int in_batch = digit(number, 1, down() * across());
    const int top = digit(in_batch, P::kBand * across()) * P::kBand;
    const u32 in_band = in_batch - top * across();
    const u32 height = down() % P::kBand == 0 || top + P::kBand <= down() ? P::kBand : down() % P::kBand;
    const int row = (top + in_band % height) * P::kClusterRows + rank % P::kClusterRows;
    const int column = in_band / height * P::kClusterColumns + rank / P::kClusterRows;

    auto block = L::template with_number<kBatchDims>({}, digit(number, down() * across()));
    const bool below_end = row_tiles % P::kClusterRows != 0 && row == row_tiles;
    const bool right_of_end = column_tiles % P::kClusterColumns != 0 && column == column_tiles;
    block = L::template with_number<P::kRowDims>(block, row - below_end);
    block = L::template with_number<P::kColumnDims>(block, column - right_of_end);
    return {block, !below_end && !right_of_end};
  }

  // The block's next real tile, or this one if there is none.
  static FC_DEVICE int after(int number) {
    const int next = number + P::kBlocks / kCluster;
    return next < count() && locate(next).is_real ? next : number;
  }

  // These call `body` with the number, or the place, of each of this block's tiles.
  template <class Body>
  static FC_DEVICE void for_each_number(Body body) {
#pragma unroll 1
    for (int number = first(); number < count(); number += P::kBlocks / kCluster) body(number);
  }
  template <class Body>
  static FC_DEVICE void for_each(Body body) {
    for_each_number([&](int number) { body(locate(number)); });
  }
};

// The finished tile, in shared memory.
template <class L, class P>
class Staging {
 public:
  // Where there are several copies, `offset` bytes after the first.
  FC_DEVICE explicit Staging(int offset = 0) : offset_(offset) {}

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

  // `first` counts from the tile's corner.
  FC_DEVICE Fragment<L, L::kAll> get(const typename L::Point& first) const {
    const Spot own = spot(P::row(first), P::column(first));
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
  static constexpr bool kIsOneChunk = L::kSteps * L::kSlices == 1;

  template <Tier T>
  FC_DEVICE auto product(const Chunk<L, T>& chunk) const {
    const auto fragment = staging.get(L::at_step(L::first_of({}, thread_index(), slice), chunk.step));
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

}  // namespace fc
