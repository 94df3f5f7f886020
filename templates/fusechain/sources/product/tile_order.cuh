// Which tiles of a product a block takes, and in what order.
#pragma once

#include "fusechain/core/layout.cuh"

namespace fc {

// The defaults of a generated product. It adds, for its dimensions, which are rows (of A) and which columns (of B),
// the tile's size, `row`, `column` and `batch` of a point, and where and with what pitch the tile is staged.
struct ProductDefaults {
  // A cluster's blocks take adjacent tiles, and share the operand that these have in common.
  static constexpr int kClusterRows = 1;
  static constexpr int kClusterColumns = 1;
  // Or each multiplies all the cluster's rows over one part of K, and then adds up the parts of its own rows.
  static constexpr int kParts = 1;
  // Two crews of a block take adjacent tiles along the columns likewise, or else tiles with numbers this far apart.
  static constexpr int kCrewColumns = 1;
  static constexpr int kCrewDistance = 0;
  // Where the stages have warps of their own, how many staged tiles may wait for them.
  static constexpr int kQueuedTiles = 0;
  // How many products share the tile, and how far apart their staged results lie.
  static constexpr int kSiblings = 1;
  static constexpr int kSiblingBytes = 0;
  // Whether every tile has the same B, and all of it stays in shared memory.
  static constexpr bool kKeepsWeights = false;
  // Whether a staged line is a column of the tile, because the output's fastest dimension is a row dimension.
  static constexpr bool kTransposed = false;
};

template <class P>
FC_DEVICE int own_part() {
  return digit<1, P::kParts>(block_index());
}

template <class L>
struct TilePlace {
  typename L::Point block;
  // A cluster at the edge may have blocks, or a block a crew, with no tile of their own. Such a one repeats its peer's
  // product, which is faster than fetching rows past the end.
  bool is_real;
};

// Tiles are numbered by cluster. `P::kWave` are in flight at once. They go down a band of `P::kBand` rows, then across,
// so that those in flight share operands in L2.
template <class L, class P>
struct TileOrder {
  static constexpr int kCluster = P::kClusterRows * P::kClusterColumns;
  static constexpr int kColumns = P::kClusterColumns * P::kCrewColumns;
  static constexpr Dims kBatchDims = L::kAll & ~P::kRowDims & ~P::kColumnDims;

  static FC_DEVICE int down() {
    return digit<P::kClusterRows>(L::template blocks<P::kRowDims>() + P::kClusterRows - 1);
  }
  static FC_DEVICE int across() { return digit<kColumns>(L::template blocks<P::kColumnDims>() + kColumns - 1); }
  static FC_DEVICE int count() { return L::template blocks<kBatchDims>() * down() * across(); }
  static FC_DEVICE int first(int crew = 0) { return digit<kCluster>(block_index()) + crew * P::kCrewDistance; }

  static FC_DEVICE TilePlace<L> locate(int number, int crew = 0) {
    const int row_tiles = L::template blocks<P::kRowDims>();
    const int column_tiles = L::template blocks<P::kColumnDims>();
    const int rank = P::kCrewColumns > 1 ? crew : digit<1, kCluster>(block_index());
    const int in_batch = digit(number, 1, down() * across());
    const int top = digit(in_batch, P::kBand * across()) * P::kBand;
    const u32 in_band = in_batch - top * across();
    const u32 height = down() % P::kBand == 0 || top + P::kBand <= down() ? P::kBand : down() % P::kBand;
    const int row = (top + in_band % height) * P::kClusterRows + rank % P::kClusterRows;
    const int column = in_band / height * kColumns + rank / P::kClusterRows;

    auto block = L::template with_number<kBatchDims>({}, digit(number, down() * across()));
    const bool below_end = row_tiles % P::kClusterRows != 0 && row >= row_tiles;
    const bool right_of_end = column_tiles % kColumns != 0 && column == column_tiles;
    block = L::template with_number<P::kRowDims>(block, below_end ? row_tiles - 1 : row);
    block = L::template with_number<P::kColumnDims>(block, column - right_of_end);
    return {block, !below_end && !right_of_end};
  }

  // The block's tile so many waves later, or this one if there is none.
  static FC_DEVICE int after(int number, int waves) {
    const int later = number + waves * P::kWave;
    return later < count() ? later : number;
  }

  static FC_DEVICE bool has_tiles(int crew) { return first(crew) < P::kWave; }

  // These call `body` with the number and the crew, or with the place, of each of this block's tiles.
  template <class Body>
  static FC_DEVICE void for_each_number(Body body) {
#pragma unroll 1
    for (int number = first(); number < count(); number += P::kWave) {
      if constexpr (L::Shape::kCrews == 1) {
        body(number, 0);
      } else {
#pragma unroll 1
        for (int crew = 0; crew < L::Shape::kCrews; ++crew) {
          const int own = number + crew * P::kCrewDistance;
          if (has_tiles(crew) && own < count()) body(own, crew);
        }
      }
    }
  }
  template <class Body>
  static FC_DEVICE void for_each(Body body) {
    for_each_number([&](int number, int crew) { body(locate(number, crew)); });
  }
};

}  // namespace fc
