// What a tile of the patch loop costs. The constants are counted from the hardware's rates and from the generated
// instructions, and have not been fitted to timings.
#pragma once

#include "plan/product_search.hpp"

namespace fusechain::plan {

LoopCost patch_loop_cost(const Kernel& kernel, const Schedule& schedule);

/// The time from one tile to the next. The gatherers always work beside the others, and the stages do where tiles are
/// queued for them. `staging` is the time that the tile spends on its way through shared memory.
double patch_tile_microseconds(const ProductSchedule& product, const StageCost& stages, const LoopCost& loop,
                               double staging);

}  // namespace fusechain::plan
