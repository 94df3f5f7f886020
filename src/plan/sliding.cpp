#include "plan/sliding.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "plan/arithmetic.hpp"
#include "plan/dimensions.hpp"

namespace fusechain::plan {
namespace {

// Every term of every window is unrolled, so this bounds the code and the time that it takes to compile.
constexpr int kMostTerms = 350;

/// The largest load, if windows over `taps` slide along it: they overlap, are padded or have several rows.
const Access* windowed_load(const Kernel& kernel, AxisSet taps) {
  const Access* load = principal_access(kernel);
  if (load == nullptr || (load->offset.varies() & taps) != taps) return nullptr;
  const bool overlaps =
      kernel.bytes(*load) < point_count(kernel.axes, load->offset.varies()) * size_of(load->array.dtype);
  const bool has_rows = spans(load->offset, in_order_of(load->offset, taps), kernel.axes).size() > 1;
  return overlaps || has_rows || (varies(load->bounds) & taps) != 0 ? load : nullptr;
}

/// Whether a window has taps that lie closer together than the ends of this dimension.
bool slides_along(const Kernel& kernel, const Access& load, const Dimension& dim) {
  const std::vector<int> taps = in_order_of(load.offset, kernel.reductions[0].reduced);
  return !taps.empty() && load.offset.stride(taps[0]) < load.offset.stride(dim.axes[0]) * dim.extent;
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
  const Access* load = point_count(kernel.axes, taps) <= kMostTerms ? windowed_load(kernel, taps) : nullptr;
  if (load == nullptr) return {};
  std::size_t dims = 0;
  Schedule prototype = whole_windows(kernel, *load, taps, dims);
  if (dims == 0) return {};
  prototype.threads = threads;

  // Neighbours along dimension 0 make wider accesses. Along the next two, which a channels-last image has for its
  // pixels, they only share loads and weights.
  std::vector<Schedule> vectors = {prototype};
  const std::array<std::vector<int>, 3> lengths = {{{2, 4, 8}, {2, 4, 7, 8}, {2, 4}}};
  const std::size_t widened = std::min(dims, slides_along(kernel, *load, prototype.dims[0]) ? 2 : lengths.size());
  for (std::size_t d = 0; d < widened; ++d) {
    for (const Schedule& shorter : std::vector(vectors)) {
      for (const int length : lengths.at(d)) {
        if (length > shorter.dims[d].extent || length * chunk_elements(shorter) > kMostTerms) break;
        vectors.emplace_back(shorter).dims[d].tiling.vector = length;
      }
    }
  }
  std::vector<Schedule> all;
  for (const Schedule& schedule : vectors) {
    const Dimension& fastest = schedule.dims[0];
    const auto widest = static_cast<int>(
        std::min<std::int64_t>(power_of_two_above(ceil_div(fastest.extent, fastest.tiling.vector)), threads));
    for (const int first : dims > 1 ? std::set{widest, std::min(widest, 32), std::min(widest, 16)} : std::set{widest}) {
      share_out(all.emplace_back(schedule), dims, first);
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
