// Channels-last images whose windows TMA unfolds as it copies them, so that the Hopper loop takes their convolution as
// a matrix product.
#pragma once

#include <optional>

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// For the product's first operand. None unless its channels fill whole lines, and its windows are within TMA's limits.
std::optional<Im2col> find_im2col(const Kernel& kernel);

/// What lies between the start of a dimension's last window and its last pixel, as a tensor map states it.
std::int64_t upper_corner(const Slide& slide);

}  // namespace fusechain::plan
