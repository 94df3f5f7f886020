#include "plan/schedule/dimensions.hpp"

#include <algorithm>
#include <numeric>

namespace fusechain::plan {
namespace {

std::vector<bool> role_of(const Kernel& kernel, int axis) {
  std::vector<bool> role;
  for (const Reduction& reduction : kernel.reductions) {
    role.push_back(has(reduction.reduced, axis));
    role.push_back(has(reduction.kept, axis));
  }
  for (const Store& store : kernel.stores) role.push_back(has(store.access.varies(), axis));
  return role;
}

bool advances(const Access& access, int axis, const Size& stride) {
  return access.offset.stride(axis) == stride &&
         std::ranges::all_of(access.pieces, [&](const Segment& piece) { return piece.offset.stride(axis) == stride; });
}

/// The leading axes of `dim` along which `access` advances by `stride` per coordinate, and meets no bound and no seam.
AxisSet leading_axes(const Kernel& kernel, const Access& access, const Dimension& dim, Size stride) {
  const AxisSet broken = varies(access.bounds) | access.seam.varies() | access.indirect_axes;
  AxisSet leading = 0;
  for (const int axis : dim.axes) {
    if (!advances(access, axis, stride) || has(broken, axis)) break;
    leading |= only(axis);
    stride *= kernel.axes[axis];
  }
  return leading;
}

/// -1 if it steps backwards along `dim`, and else 1.
int direction_of(const Access& access, const Dimension& dim) {
  return !dim.axes.empty() && access.offset.stride(dim.axes[0]) == -1 ? -1 : 1;
}

/// The largest divisor of `limit` at whose multiples every run of `position` along the `leading` axes begins, or ends
/// if it steps backwards.
std::int64_t run_alignment(const Affine& position, AxisSet leading, int direction, std::int64_t limit) {
  return (position.without(leading) + Affine(direction < 0 ? 1 : 0)).alignment(limit);
}

/// The same for all its addresses.
std::int64_t address_alignment(const Access& access, AxisSet leading, int direction, std::int64_t limit) {
  limit = access.array.aligned ? run_alignment(access.offset, leading, direction, std::gcd(limit, access.indirect_unit))
                               : 1;
  for (const Segment& piece : access.pieces)
    limit = piece.array.aligned ? run_alignment(piece.offset, leading, direction, limit) : 1;
  return limit;
}

/// The longest run along the first axis of `dim` that no bound or seam cuts.
std::int64_t run_between_edges(const Kernel& kernel, const Access& access, const Dimension& dim, std::int64_t limit) {
  if (dim.axes.empty()) return 1;
  const int axis = dim.axes[0];
  if (!advances(access, axis, direction_of(access, dim)) || has(access.indirect_axes, axis)) return 1;
  Bounds edges = access.bounds;
  for (const Segment& piece : access.pieces) edges.push_back({access.seam, piece.start});
  for (const auto& [position, extent] : edges) {
    const Size stride = position.stride(axis);
    if (stride == 0) continue;
    if (stride != 1 && stride != -1) return 1;
    limit = run_alignment(position, only(axis), stride == 1 ? 1 : -1, std::gcd(limit, extent.divisor()));
  }
  return address_alignment(access, only(axis), direction_of(access, dim), std::gcd(limit, kernel.axes[axis].divisor()));
}

}  // namespace

bool is_bulk(const Kernel& kernel, const Access& access) {
  return 4 * point_count(kernel.axes, access.moves()) >= point_count(kernel.axes, kernel.value_axes());
}

const Access* principal_access(const Kernel& kernel) {
  // Scattered stores cost more than scattered loads, so the last of equals wins.
  const Access* principal = nullptr;
  const auto weight = [&](const Access& access) { return point_count(kernel.axes, access.moves()); };
  for (const Access* access : kernel.accesses()) {
    if (principal == nullptr || weight(*access) >= weight(*principal)) principal = access;
  }
  return principal;
}

std::vector<int> in_order_of(const Affine& function, AxisSet axes) {
  std::vector<int> order = function.axes_by_stride();
  std::erase_if(order, [&](int axis) { return !has(axes, axis); });
  for (const int axis : members(axes & ~function.varies())) order.push_back(axis);
  return order;
}

std::vector<Dimension> group_axes(const Kernel& kernel, const std::vector<int>& axes, bool adjacent_only) {
  std::vector<Dimension> dims;
  for (const int axis : axes) {
    const std::vector<bool> role = role_of(kernel, axis);
    const auto first = adjacent_only && !dims.empty() ? dims.end() - 1 : dims.begin();
    const auto same =
        std::find_if(first, dims.end(), [&](const auto& d) { return role_of(kernel, d.axes[0]) == role; });
    Dimension& dim = same != dims.end() ? *same : dims.emplace_back();
    dim.axes.push_back(axis);
    dim.extent *= kernel.axes[axis].at_capacity();
  }
  for (Dimension& dim : dims) {
    for (const Reduction& reduction : kernel.reductions) {
      if (reduction.is_scan() && reduction.reduced == dim.set()) dim.axes = reduction.order;
    }
  }
  return dims;
}

std::vector<Dimension> separate_axes(const Kernel& kernel, const std::vector<int>& axes) {
  std::vector<Dimension> dims;
  dims.reserve(axes.size());
  for (const int axis : axes) dims.push_back({.axes = {axis}, .extent = kernel.axes[axis].at_capacity(), .tiling = {}});
  return dims;
}

std::vector<Dimension> held_dimensions(const Kernel& kernel, const std::array<std::vector<int>, 3>& axes, int width) {
  const auto dimension = [&](const std::vector<int>& list, Tiling tiling) {
    tiling.blocks = ceil_div(kernel.capacity_of(list), tiling.block_extent());
    return Dimension{.axes = list, .extent = kernel.capacity_of(list), .tiling = tiling};
  };
  return {dimension(axes[0], {.vector = 2, .threads = 4, .repeats = width / 8}),
          dimension(axes[1], {.threads = 8, .repeats = 2}), dimension(axes[2], {})};
}

bool is_reduced(const Kernel& kernel, const Dimension& dim) {
  return std::ranges::any_of(kernel.reductions,
                             [&](const Reduction& reduction) { return (reduction.reduced & dim.set()) != 0; });
}

bool shrinks(const Kernel& kernel, const Dimension& dim) {
  return dim.tiling.blocks > 1 && kernel.extent_of(dim.axes).varies() && !is_reduced(kernel, dim);
}

bool can_step(const Kernel& kernel, const Dimension& dim) {
  return std::ranges::none_of(kernel.reductions,
                              [&](const Reduction& reduction) { return (reduction.kept & dim.set()) != 0; });
}

std::int64_t slice_count(const Schedule& schedule) { return product_over(schedule, kAllAxes, &Tiling::slices); }

bool is_carried(const Schedule& schedule, const Reduction& reduction) {
  return product_over(schedule, reduction.reduced, &Tiling::slices) > 1;
}

const Dimension* stepped_dimension(const Schedule& schedule) {
  const auto found = std::ranges::find_if(schedule.dims, [](const auto& dim) { return dim.tiling.steps > 1; });
  return found == schedule.dims.end() ? nullptr : &*found;
}

std::int64_t contiguous_extent(const Kernel& kernel, const Access& access, const Dimension& dim) {
  const AxisSet leading = leading_axes(kernel, access, dim, direction_of(access, dim));
  const bool has_runs = leading == 0 && run_between_edges(kernel, access, dim, 2) > 1;
  return point_count(kernel.axes, has_runs ? only(dim.axes[0]) : leading);
}

int aligned_run(const Kernel& kernel, const Access& access, const Dimension& dim, int limit) {
  const int direction = direction_of(access, dim);
  const AxisSet leading = leading_axes(kernel, access, dim, direction);
  const int longest = std::min(limit, kVectorBytes / size_of(access.array.dtype));
  if (leading == 0) return static_cast<int>(run_between_edges(kernel, access, dim, longest));
  const auto run = static_cast<int>(address_alignment(access, leading, direction, longest));
  // Only the end of the whole dimension may cut a run short.
  return leading == dim.set() && access.is_plain()
             ? run
             : static_cast<int>(std::gcd(extent_over(kernel.axes, leading).divisor(), std::int64_t{run}));
}

bool follows_skew(const Kernel& kernel, const Access& access, const Dimension& dim, const Affine& skew, int length) {
  return access.array.aligned && access.is_plain() && leading_axes(kernel, access, dim, 1) == dim.set() &&
         (access.offset + skew * -1).without(dim.set()).alignment(length) == length;
}

Run run_of(const Kernel& kernel, const Schedule& schedule, const Access& access) {
  Run best;
  for (int along = 0; along < std::ssize(schedule.dims); ++along) {
    const Dimension& dim = schedule.dims[along];
    const int vector = dim.tiling.vector;
    if (vector == 1 || (dim.set() & access.varies()) == 0) continue;
    Run run{.along = along};
    if (along == 0 && schedule.skew()) {
      const int length = std::min(vector, kVectorBytes / size_of(access.array.dtype));
      run.length = follows_skew(kernel, access, dim, *schedule.skew(), length) ? length : 1;
    } else if (const AxisSet constant = leading_axes(kernel, access, dim, 0); constant != 0) {
      run.length = static_cast<int>(std::gcd(extent_over(kernel.axes, constant).divisor(), std::int64_t{vector}));
      run.uniform = true;
    } else {
      run.length = aligned_run(kernel, access, dim, vector & -vector);
      run.reversed = direction_of(access, dim) < 0;
    }
    if (run.length > best.length) best = run;
  }
  return best;
}

std::vector<int> run_sources(const Kernel& kernel, const Schedule& schedule, const Access& load) {
  const Run run = run_of(kernel, schedule, load);
  const AxisSet taps = kernel.reductions[0].reduced;
  // A run's steps from the thread's first along each axis, and which elements it holds.
  using Steps = std::vector<std::int64_t>;
  std::vector<Steps> places;
  std::map<std::vector<Size>, std::vector<int>> alike;
  const auto count = static_cast<int>(product_over(schedule, load.varies(), &Tiling::slots) / run.length);
  for (int number = 0; number < count; ++number) {
    Steps& outputs = places.emplace_back();
    std::vector<Size> key(load.bounds.size() + 1);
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
    std::ranges::stable_sort(numbers, [&](int a, int b) { return places[a] < places[b]; });
    for (const int number : numbers) {
      sources[number] = *std::ranges::find_if(numbers, [&](int other) {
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

int chunk_elements(const Schedule& schedule) {
  return static_cast<int>(product_over(schedule, kAllAxes, &Tiling::slots));
}

int stage_threads(const Schedule& schedule) {
  int threads = 1;
  for (const Dimension& dim : schedule.dims) threads *= dim.tiling.threads;
  return threads;
}

MergeShape merge_shape(const Schedule& schedule, const Reduction& reduction) {
  MergeShape shape{.slots = static_cast<int>(product_over(schedule, reduction.kept, &Tiling::slots)),
                   .lanes = 1,
                   .warps = 1,
                   .groups = 0,
                   .blocks = product_over(schedule, reduction.reduced, &Tiling::blocks)};
  int stride = 1;
  for (const Dimension& dim : schedule.dims) {
    const int lanes = std::clamp(32 / stride, 1, dim.tiling.threads);
    if ((dim.set() & reduction.reduced) != 0) {
      shape.lanes *= lanes;
      shape.warps *= dim.tiling.threads / lanes;
    }
    stride *= dim.tiling.threads;
  }
  shape.groups = shape.slots * stride / (shape.lanes * shape.warps);
  // Polls compete with a patch loop's other warps for L1.
  const std::int64_t most_polls = schedule.product() && schedule.product()->patch() ? 8 : 16;
  shape.relays = shape.groups >= 8 && shape.groups * shape.blocks > most_polls * stride;
  return shape;
}

Schedule as_stored(const Schedule& schedule, int store) {
  Schedule seen = schedule;
  if (const auto turned = schedule.turned_stores.find(store); turned != schedule.turned_stores.end()) {
    for (std::size_t d = 0; d < seen.dims.size(); ++d) seen.dims[d].tiling = turned->second.tilings[d];
  }
  return seen;
}

int turning_bytes(const Schedule& schedule) {
  int bytes = 0;
  for (const auto& [position, store] : schedule.turned_stores) bytes = std::max(bytes, store.buffer_bytes);
  return bytes;
}

int place_scratch(const Kernel& kernel, Schedule& schedule, int offset) {
  schedule.turning_offset = offset;
  offset += stage_threads(schedule) / 32 * turning_bytes(schedule);
  schedule.scratch_offsets.clear();
  for (std::size_t r = 0; r < kernel.reductions.size(); ++r) {
    schedule.scratch_offsets.push_back(offset);
    const MergeShape shape = merge_shape(schedule, kernel.reductions[r]);
    const Scope scope = schedule.scopes[r];
    if (shape.warps == 1 && scope != Scope::cluster && scope != Scope::grid) continue;
    const std::int64_t copies = kernel.reductions[r].is_scan()
                                    ? std::int64_t{2} * shape.warps
                                    : shape.warps + 1 + (scope == Scope::cluster ? shape.blocks : 0);
    offset += static_cast<int>(round_up(copies * shape.groups * kernel.reductions[r].state_bytes(), 16));
  }
  schedule.crew_bytes = offset - schedule.turning_offset;
  return schedule.turning_offset + schedule.crews() * schedule.crew_bytes;
}

Key residency(const Kernel& kernel, const Schedule& schedule, int reduction) {
  switch (schedule.scopes[reduction]) {
    case Scope::cluster: return Key::cluster;
    case Scope::grid: return Key::grid;
    case Scope::split: return Key::split;
    case Scope::block: break;
  }
  const MergeShape shape = merge_shape(schedule, kernel.reductions[reduction]);
  if (shape.warps > 1) return Key::block;
  return shape.lanes > 1 ? Key::warp : Key::thread;
}

}  // namespace fusechain::plan
