#include "plan/schedule/samples.hpp"

#include <algorithm>

#include "plan/schedule/dimensions.hpp"

namespace fusechain::plan {

std::vector<Kernel> samples_of(const Kernel& kernel) {
  if (std::ranges::none_of(kernel.axes, &Size::varies)) return {};
  std::vector<Kernel> samples;
  // The inner ones fall between the multiples of a tile, as most values do.
  for (const double share : {0.0, 0.2, 0.45, 0.7, 1.0}) {
    for (Size& extent : samples.emplace_back(kernel).axes) extent = extent.at_share(share);
  }
  return samples;
}

Schedule shrunk(Schedule schedule, const Kernel& kernel, const Kernel& sample) {
  for (Dimension& dim : schedule.dims) {
    if (!shrinks(kernel, dim)) continue;
    dim.extent = sample.capacity_of(dim.axes);
    dim.tiling.blocks = ceil_div(dim.extent, dim.tiling.block_extent());
  }
  return schedule;
}

}  // namespace fusechain::plan
