#pragma once

#include "plan/schedule/stage_model.hpp"

namespace fusechain::plan {

/// The time of a stream with `occupancy` blocks on each SM. Where the schedule proposes a split, that includes the
/// launches which would merge and apply the statistics.
double stream_microseconds(const Kernel& kernel, const StageModel& model, const Schedule& schedule,
                           const StageCost& cost, const Target& target, int occupancy);

}  // namespace fusechain::plan
