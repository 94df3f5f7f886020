// The schedules of a kernel without a product: the pointwise and reduce families.
#pragma once

#include "plan/schedule/stage_model.hpp"

namespace fusechain::plan {

Candidates stream_candidates(const Kernel& kernel, const Options& options);

/// The ways worth trying to group a stream's axes into dimensions. Of each schedule, only the dimensions, their vectors
/// and the skew are set.
std::vector<Schedule> stream_prototypes(const Kernel& kernel);

/// Complete tilings for pools and depthwise convolutions, where a thread holds whole windows of several neighbouring
/// outputs. None unless the kernel's first reduction is over small windows of its largest load.
std::vector<Schedule> sliding_tilings(const Kernel& kernel, int threads);

/// Gives each scanned dimension the order of digits that a scan needs. False if the tiling does not suit one.
bool lay_out_scans(const Kernel& kernel, Schedule& schedule);

/// The time of a stream with `occupancy` blocks on each SM. Where the schedule proposes a split, that includes the
/// launches which would merge and apply the statistics.
double stream_microseconds(const Kernel& kernel, const StageModel& model, const Schedule& schedule,
                           const StageCost& cost, const Target& target, int occupancy);

/// The small loads that vary along `dim` and other axes too, but do not have `dim` fastest.
std::vector<ValueId> scattered_loads(const Kernel& kernel, const Dimension& dim);

/// The type and size of a copy of that load.
Array repacked_array(const Kernel& kernel, ValueId load);

/// Points `load` at `copy`, which has `dim` fastest, and returns the kernel that fills it.
Kernel repack(Kernel& kernel, ValueId load, const Dimension& dim, const Array& copy);

}  // namespace fusechain::plan
