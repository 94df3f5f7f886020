#pragma once

#include "kernels/case.hpp"

namespace fusechain::test {

/// The case with one or two of its extents marked as varying and moved to an end of their ranges, the lower for an odd
/// `seed`. Some of its other inputs become constant.
Case with_marks(const Case& test, std::uint64_t seed);

}  // namespace fusechain::test
