// What the Hopper loop takes for a tile's product. The constants are fitted to timings on an H100 from
// bench/candidates.
#pragma once

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {

LoopCost hopper_loop_cost(const Kernel& kernel, const Schedule& schedule, const Target& target);

}  // namespace fusechain::plan
