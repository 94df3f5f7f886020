// The dimensions of a product's tile, before the stages' threads are spread over them.
#pragma once

#include <vector>

#include "plan/schedule/dimensions.hpp"

namespace fusechain::plan {

/// A dimension, and how much of it one tile holds. A tile holds all of an inner dimension, or else nothing outer.
struct Share {
  Dimension dim;
  std::int64_t extent;
  bool whole;  ///< then a tiling may overshoot `extent`; otherwise it must equal it
};

/// Fastest first, as the output has them. `rows_first` decides where no large access does.
std::vector<Share> shares_of(const Kernel& kernel, const ProductSchedule& product, bool rows_first);

/// Gives each reduction its scope: in the tile where it fits, else grid-wide if blocks may `exchange`, and else split.
void set_scopes(const Kernel& kernel, Schedule& schedule, bool exchange);

/// How many tiles there are along one side.
std::int64_t tile_count(const Schedule& schedule, Side side);

}  // namespace fusechain::plan
