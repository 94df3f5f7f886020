// Laying the stages out over a product's tile, whichever main loop fills it.
#pragma once

#include <limits>
#include <optional>
#include <span>

#include "plan/schedule/product/shares.hpp"
#include "plan/schedule/stage_model.hpp"

namespace fusechain::plan {

/// What the stages may need where each of their threads has 216 registers or more.
inline constexpr int kAmpleRegisters = 200;

/// How far apart in a tile the accumulators of two threads lie whose indices differ in one bit.
struct ThreadBit {
  Side side;
  int distance;
};

/// What the stages have to work with.
struct StageBudget {
  int threads = 0;
  int registers = std::numeric_limits<int>::max();   ///< of each
  bool exchange = false;                             ///< whether blocks may wait for each other
  bool holds_tile = false;                           ///< whether the registers may hold the whole tile meanwhile
  std::span<const ThreadBit> accumulator_bits = {};  ///< lowest first, if the stages keep the tensor cores' layout
};

/// Both fill in the dimensions and scopes of `schedule`, whose product names its sides and tile. They return the cost
/// of the stages for one tile, or none if no layout exists.
std::optional<StageCost> lay_out_staged(const Kernel& kernel, Schedule& schedule, const StageBudget& budget,
                                        const Timings& timings);
std::optional<StageCost> lay_out_unstaged(const Kernel& kernel, Schedule& schedule, const StageBudget& budget,
                                          const Timings& timings);

/// For dimensions in a tensor core's layout. A lane writes at most `round_bytes` to its warp's buffer at a time.
void turn_stores(const Kernel& kernel, Schedule& schedule, int round_bytes);

}  // namespace fusechain::plan
