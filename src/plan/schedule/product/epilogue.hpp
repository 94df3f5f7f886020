// Laying the stages out over a product's tile, whichever main loop fills it.
#pragma once

#include <limits>
#include <optional>

#include "plan/schedule/stage_model.hpp"

namespace fusechain::plan {

/// What the stages may need where each of their threads has 216 registers or more.
inline constexpr int kAmpleRegisters = 200;

/// What the stages have to work with.
struct StageBudget {
  int threads = 0;
  int registers = std::numeric_limits<int>::max();  ///< of each
  bool exchange = false;                            ///< whether blocks may wait for each other
  bool holds_tile = false;                          ///< whether the registers may hold the whole tile meanwhile
};

/// Fills in the dimensions of `schedule`, whose product names its sides and tile, and gives each reduction its scope:
/// in the tile where it fits, else grid-wide by an exchange and else split. Returns the cost of the stages for one
/// tile, or none if no layout exists.
std::optional<StageCost> lay_out_epilogue(const Kernel& kernel, Schedule& schedule, const StageBudget& budget,
                                          const Timings& timings);

/// How many tiles there are along one side.
std::int64_t tile_count(const Schedule& schedule, Side side);

}  // namespace fusechain::plan
