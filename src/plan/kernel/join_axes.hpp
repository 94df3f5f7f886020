// Two axes that a product and everything after it treat as one are made one, so that a tile can run across the ends of
// the faster. The rows and columns of a 1 x 1 convolution's image are such a pair.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// The slower axis of each pair is left with an extent of 1. A kernel without a product stays as it is.
void join_axes(Kernel& kernel);

}  // namespace fusechain::plan
