// What a tile of the planar loop costs.
#pragma once

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {

TileTime planar_tile_time(const ProductSearch& search, const Schedule& schedule, const StageCost& stages);

}  // namespace fusechain::plan
