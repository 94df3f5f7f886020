// What a tile of the patch loop costs.
#pragma once

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {

/// One role's part in a tile. L1 and shared memory are one unit, which moves a line a cycle for all roles together and
/// limits most convolutions.
struct Work {
  double microseconds;  ///< with the SM to itself
  double line_microseconds;
};

Work gathering(const ProductSchedule& product, const GatheringLoop& loop, double chunks, int element_bytes,
               const Timings& gpu);

/// The time from one tile to the next. The gatherers always work beside the multipliers, and the stages do where tiles
/// are queued for them.
double patch_tile_microseconds(const ProductSearch& search, const Schedule& schedule, const StageCost& stages);

}  // namespace fusechain::plan
