#include "plan/schedule/stream/stream.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

namespace fusechain::plan {
namespace {

// Every term of a step is unrolled, so this bounds the code and the time that it takes to compile.
constexpr int kMostTerms = 350;
// A smaller window leaves enough of those terms to its neighbours.
constexpr int kLeastSteppedTaps = 16;

/// The largest load, if windows over `taps` slide along it: they overlap, are padded or have several rows.
const Access* windowed_load(const Kernel& kernel, AxisSet taps) {
  const Access* load = principal_access(kernel);
  const std::vector<const Access*> all = kernel.accesses();
  if (load == nullptr || !std::ranges::all_of(all, &Access::is_plain) || (load->offset.varies() & taps) != taps)
    return nullptr;
  const bool overlaps =
      kernel.bytes(*load) < point_count(kernel.axes, load->offset.varies()) * size_of(load->array.dtype);
  const bool has_rows = spans(load->offset, in_order_of(load->offset, taps), kernel.axes).size() > 1;
  return overlaps || has_rows || (varies(load->bounds) & taps) != 0 ? load : nullptr;
}

/// Whether a window has taps that lie closer together than the ends of this dimension.
bool slides_along(const Kernel& kernel, const Access& load, const Dimension& dim) {
  const std::vector<int> taps = in_order_of(load.offset, kernel.reductions[0].reduced);
  return !taps.empty() &&
         load.offset.stride(taps[0]).at_capacity() < load.offset.stride(dim.axes[0]).at_capacity() * dim.extent;
}

/// The axes that each thread covers whole: the taps, and a few filters that read the same windows.
AxisSet own_axes(const Kernel& kernel, const Access& load) {
  AxisSet own = kernel.reductions[0].reduced;
  for (const int axis : members(kernel.value_axes() & ~load.varies())) {
    if (kernel.axes[axis].at_capacity() <= 4) own |= only(axis);
  }
  return own;
}

/// None, so that a thread holds whole windows, and for a large window all but one of its axes.
std::vector<AxisSet> stepped_taps(const Kernel& kernel) {
  const AxisSet taps = kernel.reductions[0].reduced;
  std::vector<AxisSet> all = {0};
  if (std::has_single_bit(taps) || point_count(kernel.axes, taps) < kLeastSteppedTaps) return all;
  for (const int axis : members(taps)) all.push_back(taps & ~only(axis));
  return all;
}

/// The axes that threads share out, as the load has them, then those that each holds, and then those that it steps
/// through.
Schedule one_window(const Kernel& kernel, const Access& load, AxisSet own, AxisSet stepped) {
  Schedule schedule;
  schedule.stream()->sliding = true;
  schedule.dims = separate_axes(kernel, in_order_of(load.offset, kernel.value_axes() & ~own));
  for (Dimension& dim : separate_axes(kernel, in_order_of(load.offset, own & ~stepped))) {
    dim.tiling.vector = static_cast<int>(dim.extent);
    schedule.dims.push_back(std::move(dim));
  }
  if (stepped == 0) return schedule;
  const std::int64_t steps = point_count(kernel.axes, stepped);
  schedule.dims.push_back({in_order_of(load.offset, stepped), steps, {.steps = static_cast<int>(steps)}});
  return schedule;
}

/// The same with several outputs in a thread. Neighbours along dimension 0 make wider accesses. Along the next two,
/// which a channels-last image has for its pixels, they only share loads and weights.
std::vector<Schedule> with_neighbours(const Schedule& single, std::size_t dims) {
  std::array<std::vector<int>, 3> lengths = {{{2, 4, 8}, {2, 4, 7, 8}, {2, 4}}};
  // A step holds one line of a window, so only the neighbours along that line share its loads.
  if (stepped_dimension(single) != nullptr) lengths[1].insert(lengths[1].end(), {14, 16});
  std::vector<Schedule> all = {single};
  for (std::size_t d = 0; d < std::min(dims, lengths.size()); ++d) {
    for (const Schedule& shorter : std::vector(all)) {
      for (const int length : lengths.at(d)) {
        if (length > shorter.dims[d].extent || length * chunk_elements(shorter) > kMostTerms) break;
        all.emplace_back(shorter).dims[d].tiling.vector = length;
      }
    }
  }
  return all;
}

/// Gives dimension 0 `first` threads, and the next ones the rest, as far as they divide them evenly enough.
void share_out(Schedule& schedule, std::size_t dims, int first) {
  int left = schedule.threads;
  for (std::size_t d = 0; d < dims; ++d) {
    Tiling& tiling = schedule.dims[d].tiling;
    const std::int64_t vectors = ceil_div(schedule.dims[d].extent, tiling.vector);
    const bool is_last = d + 1 == dims;
    tiling.threads = d == 0 && !is_last ? first : left;
    while (d > 0 && !is_last && 7 * round_up(vectors, tiling.threads) > 8 * vectors) tiling.threads /= 2;
    tiling.blocks = ceil_div(vectors, tiling.threads);
    left /= tiling.threads;
  }
}

}  // namespace

std::vector<Schedule> sliding_tilings(const Kernel& kernel, int threads) {
  if (kernel.reductions.empty() || kernel.reductions[0].of_partials || kernel.reductions[0].is_split) return {};
  const AxisSet taps = kernel.reductions[0].reduced;
  const Access* load = windowed_load(kernel, taps);
  const Size window = extent_over(kernel.axes, taps);
  if (load == nullptr || window.varies() || window > kMostTerms * kMostTerms) return {};
  const AxisSet own = own_axes(kernel, *load);
  const std::size_t dims = members(kernel.value_axes() & ~own).size();

  std::vector<Schedule> all;
  for (const AxisSet stepped : stepped_taps(kernel)) {
    if (dims == 0 || point_count(kernel.axes, own & ~stepped) > kMostTerms) continue;
    Schedule single = one_window(kernel, *load, own, stepped);
    if (stepped != 0 && !can_step(kernel, single.dims.back())) continue;
    single.threads = threads;
    const std::size_t widened = slides_along(kernel, *load, single.dims[0]) ? std::min<std::size_t>(dims, 2) : dims;
    for (const Schedule& schedule : with_neighbours(single, widened)) {
      const Dimension& fastest = schedule.dims[0];
      const auto widest = static_cast<int>(
          std::min<std::int64_t>(power_of_two_above(ceil_div(fastest.extent, fastest.tiling.vector)), threads));
      for (const int first : std::set{widest, std::min(widest, 32), std::min(widest, 16)}) {
        if (first == widest || dims > 1) share_out(all.emplace_back(schedule), dims, first);
      }
    }
  }
  return all;
}

}  // namespace fusechain::plan
