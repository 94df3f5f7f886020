// Tilings for pools and depthwise convolutions. A thread holds whole windows of several neighbouring outputs, and loads
// what they have in common once.
#pragma once

#include <vector>

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// Complete tilings; none unless the kernel's first reduction is over small windows of its largest load.
std::vector<Schedule> sliding_tilings(const Kernel& kernel, int threads);

/// For each run that a thread loads, the run that fetches those elements for it, which may be itself.
std::vector<int> run_sources(const Kernel& kernel, const Schedule& schedule, const Access& load);

/// How many of them are their own source.
int fetch_count(const std::vector<int>& sources);

}  // namespace fusechain::plan
