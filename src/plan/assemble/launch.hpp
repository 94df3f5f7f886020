// Turning a scheduled kernel into a step of the plan.
#pragma once

#include "plan/plan.hpp"
#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// Fills in the arguments and whatever of `info` follows from the schedule. A product's two operands come first.
Launch make_launch(ScheduledKernel scheduled, LaunchInfo info);

}  // namespace fusechain::plan
