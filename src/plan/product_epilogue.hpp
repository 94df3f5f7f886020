// Laying the stages out over a product's tile, whichever main loop fills it.
#pragma once

#include <optional>

#include "plan/stage_model.hpp"

namespace fusechain::plan {

/// Fills in the dimensions of `schedule`, whose product names its sides and tile, for `threads` threads, and gives each
/// reduction its scope: in the tile where it fits, else grid-wide if `exchange` allows and else split. Returns the cost
/// of the stages for one tile, or none if no layout exists.
std::optional<StageCost> lay_out_epilogue(const Kernel& kernel, Schedule& schedule, int threads, bool exchange);

/// How many tiles there are along one side.
std::int64_t tile_count(const Schedule& schedule, Side side);

}  // namespace fusechain::plan
