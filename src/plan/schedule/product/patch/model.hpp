// What a tile of the patch loop costs. The constants are fitted to timings on an H100 from bench/candidates.
#pragma once

#include "plan/schedule/stage_model.hpp"

namespace fusechain::plan {

/// The time from one tile to the next. The gatherers always work beside the multipliers, and the stages do where tiles
/// are queued for them.
double patch_tile_microseconds(const Kernel& kernel, const Schedule& schedule, const StageCost& stages);

}  // namespace fusechain::plan
