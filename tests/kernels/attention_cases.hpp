#pragma once

#include <vector>

#include "kernels/case.hpp"
#include "kernels/random_case.hpp"

namespace fusechain::test {

/// Masks, hard data and odd sizes in each loop of attention. All must fuse, and repeat bit for bit.
std::vector<Case> attention_cases(Size size);

}  // namespace fusechain::test
