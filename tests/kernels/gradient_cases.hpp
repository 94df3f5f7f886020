// Cases whose results are gradients.
#pragma once

#include <optional>
#include <vector>

#include "kernels/case.hpp"

namespace fusechain::test {

/// Small chains that between them use every way of taking a gradient. They are the forward passes.
std::vector<Case> differentiable_cases();

/// The case with an input `d_NAME` for each floating output, and a further output `grad_NAME` for each floating input.
/// None if it has no such output or no such input.
std::optional<Case> with_gradients(const Case& test);

}  // namespace fusechain::test
