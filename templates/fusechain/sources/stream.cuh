// The source of the pointwise and reduce families: the stages load what they need themselves.
#pragma once

#include "fusechain/stages/resident.cuh"
#include "fusechain/stages/statistic.cuh"

namespace fc {

// The defaults of a generated stream.
struct StreamDefaults : ShapeDefaults {
  // Which blocks share a group along kAcross.
  static constexpr Scope kScope = Scope::block;
  // With Scope::grid, how many sets of such blocks are resident. Each set takes groups in turn.
  static constexpr int kTeams = 0;
  // Whether to start with the last blocks, whose data the launch before has left in L2.
  static constexpr bool kBackwards = false;
  // A skewed shape's offset, in the tensor that sets the alignment, of a row's start.
  template <class Point>
  static FC_DEVICE int row_start(const Point&) {
    return 0;
  }
};

template <class L, class Stages>
FC_DEVICE void stream(Stages stages) {
  using Shape = typename L::Shape;
  using Index = typename L::Index;
  constexpr Dims kOthers = L::kAll & ~Shape::kAcross;
  constexpr i64 kTeamSize = L::template kBlocks<Shape::kAcross>;
  const Index tiles = L::template blocks<kOthers>();
  const auto within_team = L::template with_number<Shape::kAcross>({}, digit<1, kTeamSize>(block_index()));

  follow_previous_launch();

  const auto tile_at = [&](Index turn) {
    Tile<L> tile(L::template with_number<kOthers>(within_team, Shape::kBackwards ? tiles - 1 - turn : turn));
    if constexpr (L::template kTiling<0>.skewed) {
      auto row = tile.first;
      row.coordinate[0] = 0;
      tile.first.coordinate[0] -= digit<1, L::template kTiling<0>.vector>(Shape::row_start(row));
    }
    return tile;
  };

  const Index team = digit<kTeamSize>(block_index());
  if constexpr (Shape::kScope == Scope::grid) {
#pragma unroll 1
    for (Index turn = team; turn < tiles; turn += Shape::kTeams) {
      Tile<L> tile = tile_at(turn);
      tile.is_first = turn == team;
      tile.has_next = turn + Shape::kTeams < tiles;
      tile.next_first = tile_at(tile.has_next ? turn + Shape::kTeams : turn).first;
      stages(tile);
    }
  } else if constexpr (L::kSlices > 1) {
    const auto block = tile_at(team).block;
#pragma unroll 1
    for (int slice = 0; slice < L::kSlices; ++slice) {
      Tile<L> tile(block, slice);
      tile.has_next = slice + 1 < L::kSlices;
      tile.next_first = Tile<L>(block, tile.has_next ? slice + 1 : slice).first;
      stages(tile);
    }
  } else {
    // A block may write to a peer only once that has started; the first merge waits for this arrival.
    if constexpr (Shape::kScope == Scope::cluster) cluster_arrive_relaxed();
    Tile<L> tile = tile_at(team);
    stages(tile);
  }
}

}  // namespace fc
