#include "plan/sliding.hpp"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "plan/arithmetic.hpp"
#include "plan/dimensions.hpp"
#include "plan/planner.hpp"

namespace fusechain::plan {
namespace {

// Every term of every window is unrolled, so this bounds the code and the time that it takes to compile.
constexpr int kMostTerms = 200;

/// The largest load, if windows over `taps` slide along it: they overlap, are padded or have several rows.
const Access* windowed_load(const Kernel& kernel, AxisSet taps) {
  const Access* load = principal_access(kernel);
  if (load == nullptr || (load->offset.varies() & taps) != taps) return nullptr;
  const bool overlaps =
      kernel.bytes(*load) < point_count(kernel.axes, load->offset.varies()) * size_of(load->array.dtype);
  const bool has_rows = spans(load->offset, in_order_of(load->offset, taps), kernel.axes).size() > 1;
  return overlaps || has_rows || (varies(load->bounds) & taps) != 0 ? load : nullptr;
}

/// The axes that threads share out, as the load has them, and then those that each thread holds whole.
Schedule whole_windows(const Kernel& kernel, const Access& load, AxisSet taps, std::size_t& shared_out) {
  AxisSet held = taps;
  for (const int axis : members(kernel.value_axes() & ~load.varies())) {
    if (kernel.axes[axis] <= 4) held |= only(axis);
  }
  Schedule schedule;
  schedule.sliding = true;
  schedule.dims = separate_axes(kernel, in_order_of(load.offset, kernel.value_axes() & ~held));
  shared_out = schedule.dims.size();
  for (Dimension& dim : separate_axes(kernel, in_order_of(load.offset, held))) {
    dim.tiling.vector = static_cast<int>(dim.extent);
    schedule.dims.push_back(std::move(dim));
  }
  return schedule;
}

/// Gives dimension 0 `first` threads, and the next ones the rest, as far as they divide them evenly enough.
void share_out(Schedule& schedule, std::size_t dims, int first) {
  int left = schedule.threads;
  for (std::size_t d = 0; d < dims; ++d) {
    Tiling& tiling = schedule.dims[d].tiling;
    const std::int64_t vectors = ceil_div(schedule.dims[d].extent, tiling.vector);
    tiling.threads = d == 0 ? first : left;
    while (d > 0 && d + 1 < dims && 7 * round_up(vectors, tiling.threads) > 8 * vectors) tiling.threads /= 2;
    if (d + 1 == dims) tiling.threads = left;
    tiling.blocks = ceil_div(vectors, tiling.threads);
    left /= tiling.threads;
  }
}

}  // namespace

std::vector<Schedule> sliding_tilings(const Kernel& kernel, int threads) {
  if (kernel.reductions.empty() || kernel.reductions[0].of_partials || kernel.reductions[0].is_split) return {};
  const AxisSet taps = kernel.reductions[0].reduced;
  const Access* load = point_count(kernel.axes, taps) <= kMostTerms ? windowed_load(kernel, taps) : nullptr;
  if (load == nullptr) return {};
  std::size_t dims = 0;
  Schedule prototype = whole_windows(kernel, *load, taps, dims);
  if (dims == 0) return {};
  prototype.threads = threads;

  std::vector<Schedule> all;
  for (int vector = 1; vector <= std::min<std::int64_t>(kVectorBytes / 2, prototype.dims[0].extent); vector *= 2) {
    const auto widest = std::min<std::int64_t>(power_of_two_above(ceil_div(prototype.dims[0].extent, vector)), threads);
    for (const int neighbours : {1, 2, 4, 7, 8}) {
      if (neighbours > (dims > 1 ? prototype.dims[1].extent : 1)) break;
      Schedule schedule = prototype;
      schedule.dims[0].tiling.vector = vector;
      if (dims > 1) schedule.dims[1].tiling.vector = neighbours;
      if (chunk_elements(schedule) > kMostTerms) break;
      for (const std::int64_t first :
           std::set{widest, std::min<std::int64_t>(widest, 32), std::min<std::int64_t>(widest, 16)}) {
        share_out(all.emplace_back(schedule), dims, static_cast<int>(first));
        if (dims == 1) break;
      }
    }
  }
  return all;
}

std::vector<int> run_sources(const Kernel& kernel, const Schedule& schedule, const Access& load) {
  const Run run = run_of(kernel, schedule, load);
  const AxisSet taps = kernel.reductions[0].reduced;
  // A run's steps from the thread's first along each axis, and which elements it holds.
  using Steps = std::vector<std::int64_t>;
  std::vector<Steps> places;
  std::map<std::vector<std::int64_t>, std::vector<int>> alike;
  const auto count = static_cast<int>(product_over(schedule, load.varies(), &Tiling::slots) / run.length);
  for (int number = 0; number < count; ++number) {
    Steps& outputs = places.emplace_back();
    std::vector<std::int64_t> key(load.bounds.size() + 1);
    int rest = number;
    for (int d = 0; d < std::ssize(schedule.dims); ++d) {
      const int axis = schedule.dims[d].axes[0];
      if (!has(load.varies(), axis)) continue;
      const int length = d == run.along ? run.length : 1;
      const int runs = schedule.dims[d].tiling.vector / length;
      const std::int64_t steps = std::int64_t{rest % runs} * length;
      rest /= runs;
      if (!has(taps, axis)) outputs.push_back(steps);
      key.back() += steps * load.offset.stride(axis);
      for (std::size_t b = 0; b < load.bounds.size(); ++b) key[b] += steps * load.bounds[b].position.stride(axis);
    }
    alike[key].push_back(number);
  }
  // An output past the end loads nothing, so a source belongs to an output that is no further along in any direction.
  std::vector<int> sources(count);
  for (auto& [key, numbers] : alike) {
    std::stable_sort(numbers.begin(), numbers.end(), [&](int a, int b) { return places[a] < places[b]; });
    for (const int number : numbers) {
      sources[number] = *std::find_if(numbers.begin(), numbers.end(), [&](int other) {
        return std::equal(places[other].begin(), places[other].end(), places[number].begin(), std::less_equal<>());
      });
    }
  }
  return sources;
}

int fetch_count(const std::vector<int>& sources) {
  int count = 0;
  for (int number = 0; number < std::ssize(sources); ++number) count += sources[number] == number ? 1 : 0;
  return count;
}

}  // namespace fusechain::plan
