// Each scheduler lists the ways it could run a kernel, with the cost model's estimate for each. A candidate may give
// a reduction Scope::split although the kernel finishes it: that is a proposal to cut the kernel there.
#pragma once

#include <vector>

#include "plan/planner.hpp"
#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// For a kernel without a product: the pointwise and reduce families.
std::vector<Schedule> stream_candidates(const Kernel& kernel, const Options& options);

/// For a kernel with a product.
std::vector<Schedule> product_candidates(const Kernel& kernel, const Options& options);

}  // namespace fusechain::plan
