#pragma once

#include <vector>

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// The ways worth trying to group a stream's axes into dimensions. Of each schedule, only the dimensions, their vectors
/// and the skew are set.
std::vector<Schedule> stream_prototypes(const Kernel& kernel);

}  // namespace fusechain::plan
