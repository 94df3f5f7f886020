#pragma once

#include <vector>

#include "kernels/case.hpp"
#include "kernels/random_case.hpp"

namespace fusechain::test {

/// Hard data at every residency, and each main loop in each mode. All must repeat bit for bit.
std::vector<Case> directed_cases(Size size);

}  // namespace fusechain::test
