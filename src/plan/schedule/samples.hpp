// One schedule serves a whole range of extents, so it is priced at several of them.
#pragma once

#include <cmath>
#include <vector>

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// The kernel with its axes at values spread over their ranges; none if no axis varies. They are only for estimates,
/// since their strides are still those of the whole range.
std::vector<Kernel> samples_of(const Kernel& kernel);

/// A schedule of `kernel` with the tiles that a launch has at `sample`.
Schedule shrunk(Schedule schedule, const Kernel& kernel, const Kernel& sample);

/// In this mean a tenth lost at one sample counts as much as a tenth at any other.
template <class Estimate>
double geometric_mean(const std::vector<Kernel>& samples, const Estimate& estimate) {
  double logarithms = 0;
  for (const Kernel& sample : samples) logarithms += std::log(estimate(sample));
  return std::exp(logarithms / static_cast<double>(samples.size()));
}

}  // namespace fusechain::plan
