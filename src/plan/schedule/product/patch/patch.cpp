#include "plan/schedule/product/patch/patch.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include <fmt/core.h>

#include "plan/kernel/indexing.hpp"

namespace fusechain::plan {
namespace {

// Each phase has accumulators of its own, at least 16 of the 256 columns.
constexpr std::int64_t kMostPhases = 16;
constexpr std::int64_t kMostTaps = 1024;
// More than any shared memory holds, and few enough that no product of spans overflows.
constexpr std::int64_t kMostPixels = 1 << 14;
// A longer run widens the patch by more than it saves in loads.
constexpr std::int64_t kLongestPixelRun = 4;
constexpr std::int64_t kLongestPool = 8;

/// Its axes that are rows of the product, fastest first.
std::vector<int> rows_of(const Kernel& kernel, const Sweep& sweep) {
  const Product& product = kernel.product.value();
  return in_order_of(sweep.position, sweep.position.varies() & ~product.depth & ~product.b.varies());
}

bool slides(const Kernel& kernel, const Sweep& sweep) {
  return !rows_of(kernel, sweep).empty() && (sweep.position.varies() & kernel.product.value().depth) != 0;
}

/// Windows that tile their dimension are only a reshape of it, as where tokens are merged with heads.
bool has_untiled_windows(const Kernel& kernel) {
  return std::ranges::any_of(kernel.product.value().sweeps, [&](const Sweep& sweep) {
    return slides(kernel, sweep) && !covers({sweep.position}, {sweep.extent}, kernel.axes);
  });
}

/// A size that varies although the layout of a patch depends on it.
std::optional<Size> varying_beside_pixels(const Kernel& kernel, const ProductSchedule& sides) {
  std::vector<Size> needed = {kernel.extent_of(sides.depth), kernel.extent_of(sides.batch)};
  for (const auto& [position, extent, stride] : kernel.product.value().sweeps) {
    if ((position.varies() & set_of(sides.depth)) != 0) needed.push_back(stride);
    needed.push_back(position.offset());
    for (const int axis : members(position.varies())) needed.push_back(position.stride(axis));
  }
  for (const Bound& bound : kernel.product.value().b.bounds) needed.push_back(bound.extent);
  const auto found = std::ranges::find_if(needed, &Size::varies);
  return found != needed.end() ? std::optional(*found) : std::nullopt;
}

/// The dimension that only K moves through, one by one and within bounds; of several, the longest.
const Sweep* find_channels(const Kernel& kernel, AxisSet rows) {
  const Product& product = kernel.product.value();
  const Sweep* channels = nullptr;
  for (const Sweep& sweep : product.sweeps) {
    const AxisSet depth = sweep.position.varies() & product.depth;
    const bool is_plain = std::has_single_bit(depth) && sweep.position.stride(std::countr_zero(depth)) == 1 &&
                          (sweep.position.varies() & rows) == 0 &&
                          (depth & (varies(product.a.bounds) | varies(product.b.bounds))) == 0;
    if (is_plain && (channels == nullptr || sweep.extent.at_capacity() > channels->extent.at_capacity()))
      channels = &sweep;
  }
  return channels;
}

/// The taps of one phase for which the weight is within its bounds.
Phase phase_at(const Kernel& kernel, const Windows& windows, std::int64_t number) {
  Phase phase;
  Bounds bounds = kernel.product.value().b.bounds;
  for (const int axis : windows.phase_axes) {
    phase.coordinates.push_back(number % kernel.axes[axis]);
    number /= kernel.axes[axis];
    for (Bound& bound : bounds) bound.position = bound.position.with(axis, Affine(phase.coordinates.back()));
  }
  const auto is_outside = [](const Affine& position, std::int64_t extent) {
    return position.varies() == 0 && (position.offset() < 0 || position.offset() >= extent);
  };
  phase.has_weights =
      std::ranges::none_of(bounds, [&](const Bound& bound) { return is_outside(bound.position, bound.extent); });
  for (const int axis : windows.tap_axes) {
    const auto has_weight = [&](std::int64_t tap) {
      return std::ranges::none_of(
          bounds, [&](const Bound& bound) { return is_outside(bound.position.with(axis, Affine(tap)), bound.extent); });
    };
    std::int64_t first = 0;
    std::int64_t end = kernel.axes[axis];
    while (first < end && !has_weight(first)) ++first;
    while (first < end && !has_weight(end - 1)) --end;
    phase.first_taps.push_back(first);
    phase.tap_counts.push_back(end - first);
  }
  return phase;
}

/// Takes the phases of the slowest dimension out of the tile. A pool may have split them into several axes.
void move_phases_out(const Product& product, Windows& windows) {
  const int slowest = in_order_of(product.b.offset, set_of(windows.phase_axes)).back();
  AxisSet moved = 0;
  for (const Bound& bound : product.b.bounds) {
    const AxisSet axes = bound.position.varies();
    if (!has(axes, slowest)) continue;
    ((axes & product.depth) != 0 ? windows.outer_taps : windows.origin.bounds).push_back(bound);
    moved |= axes & set_of(windows.phase_axes);
  }
  std::erase_if(windows.phase_axes, [&](int axis) { return has(moved, axis); });
  for (const int axis : members(moved)) windows.outer_phase_axes.push_back(axis);
}

/// The distance between the positions that the sweep visits.
std::int64_t step_of(const Sweep& sweep, AxisSet axes) {
  std::int64_t step = 0;
  for (const int axis : members(axes)) step = std::gcd(step, std::int64_t{sweep.position.stride(axis)});
  return std::max<std::int64_t>(step, 1);
}

/// The same function of the axes of rows, counted in tiles.
Affine at_corners(const Kernel& kernel, const Patch& patch, Affine function) {
  for (const int axis : row_axes(kernel, patch.windows)) {
    const std::int64_t share = patch.axes[axis];
    function = function.with(axis, Affine::of_axis(axis, share < kernel.axes[axis].at_capacity() ? share : 0));
  }
  return function;
}

/// The longest run, of at most a cell, that the origin and the sweeps from `first_sweep` on keep aligned.
std::int64_t row_alignment(const Windows& windows, std::size_t first_sweep) {
  const Array& array = windows.origin.array;
  std::int64_t run = windows.origin.offset.alignment(array.aligned ? kCellBytes / size_of(array.dtype) : 1);
  for (std::size_t s = first_sweep; s < windows.sweeps.size(); ++s)
    run = std::gcd(run, windows.sweeps[s].stride.divisor());
  return run;
}

void choose_runs(const Kernel& kernel, Patch& patch) {
  const Windows& windows = patch.windows;
  const Sweep& fastest = windows.sweeps[0];
  if (windows.channel_stride == 1) {
    patch.channel_run = static_cast<int>(std::gcd(row_alignment(windows, 0), windows.channels));
  } else if (fastest.stride == 1 && step_of(fastest, fastest.position.varies()) == 1) {
    const Affine corners = at_corners(kernel, patch, fastest.position.without(set_of(windows.tap_axes)));
    std::int64_t run = (corners + Affine(-corners.offset())).alignment(kLongestPixelRun);
    for (const std::int64_t multiple : {row_alignment(windows, 1), fastest.extent.divisor(), windows.channel_stride}) {
      run = std::gcd(run, multiple);
    }
    patch.pixel_run = static_cast<int>(run);
  }
}

/// A pool of three leaves a quarter of each share empty. Longer lines of windows take up those rows.
void fill_spare_rows(const Kernel& kernel, Patch& patch, std::int64_t rows) {
  const std::vector<int> line = rows_of(kernel, patch.windows.sweeps[0]);
  if (line.empty()) return;
  const std::int64_t share = patch.axes[line.back()];
  const std::int64_t longest = share * rows / point_count(patch.axes, set_of(row_axes(kernel, patch.windows))) / 2 * 2;
  if (longest <= share) return;
  const std::int64_t extent = kernel.axes[line.back()].at_capacity();
  patch.axes[line.back()] = std::max(share, round_up(ceil_div(extent, ceil_div(extent, longest)), 2));
}

/// The bounds of the outer phases on these taps.
Bounds masks_of(const Windows& windows, AxisSet taps) {
  Bounds masks = windows.outer_taps;
  std::erase_if(masks, [&](const Bound& bound) { return (bound.position.varies() & taps) == 0; });
  return masks;
}

/// Where a tile's lines are longer than the output's, their spare rows need no pixels of their own. If the others fit
/// in a line of the tile's length, one instruction can run on through several lines.
void trim_line(const Kernel& kernel, const Affine& within, AxisSet rows, Patch& patch) {
  Axes real = patch.axes;
  for (const int axis : members(rows)) real[axis] = std::min<std::int64_t>(real[axis], kernel.axes[axis].at_capacity());
  const std::int64_t length = point_count(patch.axes, rows) * patch.interleave;
  if (within.highest(real) < length && length % patch.pixel_run == 0) patch.axes.back() = length;
}

/// Gives the patch an axis for the sweep. Along the fastest, it starts and ends at multiples of a run. False if it has
/// taps to mask, but some pixel serves more than one.
bool add_sweep(const Kernel& kernel, const Sweep& sweep, Patch& patch) {
  const AxisSet rows = set_of(rows_of(kernel, sweep));
  const AxisSet taps = sweep.position.varies() & set_of(patch.windows.tap_axes);
  const std::int64_t step = step_of(sweep, sweep.position.varies());
  const bool is_fastest = patch.pixel_axes.empty();
  if (is_fastest && rows != 0) patch.interleave = static_cast<int>(step_of(sweep, rows) / step);
  const std::int64_t run = is_fastest ? patch.pixel_run : 1;

  Affine within;
  for (const int axis : members(rows | taps)) within += Affine::of_axis(axis, sweep.position.stride(axis) / step);
  const std::int64_t lowest = sweep.position.offset() + within.lowest(patch.axes) * step;
  const std::int64_t lead = (lowest % run + run) % run;
  const Affine start = sweep.position.without(taps) + Affine(lowest - lead - sweep.position.offset());
  within += Affine(lead - within.lowest(patch.axes));
  patch.pixel += within * patch.pixels();

  const int axis = static_cast<int>(patch.axes.size());
  patch.pixel_axes.push_back(axis);
  patch.axes.emplace_back(round_up(within.highest(patch.axes) + 1, is_fastest ? std::lcm(run, patch.interleave) : 1));
  if (is_fastest && patch.is_planar) trim_line(kernel, within, rows, patch);
  const Affine position = start + Affine::of_axis(axis, step);
  patch.access.offset += position * sweep.stride;

  Axes tiles = kernel.axes;
  for (const int row : members(rows)) tiles[row] = ceil_div(tiles[row].at_capacity(), patch.axes[row]);
  tiles.insert(tiles.end(), patch.axes.begin() + std::ssize(tiles), patch.axes.end());
  const Affine visited = at_corners(kernel, patch, position);
  if (visited.lowest(tiles) < 0 || !is_always_below(visited.highest(tiles), sweep.extent)) {
    patch.access.bounds.push_back({position, sweep.extent});
  }
  for (const Bound& mask : masks_of(patch.windows, taps)) {
    const int tap = std::countr_zero(taps);
    if (is_fastest || patch.axes[axis] != kernel.axes[tap] || point_count(patch.axes, rows) > 1) return false;
    const Affine tap_of_pixel = (Affine::of_axis(axis) + Affine(-within.offset())) * within.stride(tap);
    patch.access.bounds.push_back({mask.position.with(tap, tap_of_pixel), mask.extent});
  }
  return true;
}

}  // namespace

std::optional<Windows> find_windows(ProductSearch& search, const ProductSchedule& sides) {
  const Kernel& kernel = search.kernel;
  const auto refuse = [&](const std::string& reason) { return search.refuse_patches(reason); };
  const char* const irregular = "a view has mixed up the dimensions of its first operand";
  const Product& product = kernel.product.value();
  const AxisSet rows = set_of(sides.a.rows);
  if (const std::optional<Size> size = varying_beside_pixels(kernel, sides)) {
    // A convolution without patches would be slower than a compile for each value is worth.
    if (has_untiled_windows(kernel)) size->constrain(ir::Constraint::Kind::exact);
    return refuse("more varies than the number of its rows");
  }
  Windows windows;
  windows.origin = {product.a.array, product.a.offset, {}};
  const Sweep* channels = find_channels(kernel, rows);
  if (channels != nullptr) {
    const int axis = std::countr_zero(channels->position.varies() & product.depth);
    windows.channel_axis = axis;
    windows.channels = kernel.axes[axis];
    windows.channel_stride = channels->stride;
    windows.origin.offset = windows.origin.offset.without(only(axis));
  }
  AxisSet seen = 0;
  Bounds covered;
  for (const Sweep& sweep : product.sweeps) {
    const AxisSet moving = sweep.position.varies() & (rows | product.depth);
    if ((moving & seen) != 0) return refuse(irregular);
    seen |= moving;
    if (moving == 0 || &sweep == channels) continue;
    for (const int axis : members(moving)) {
      if (has(rows, axis) && sweep.position.stride(axis).at_capacity() < 0) return refuse("its windows move backwards");
      if (std::abs(std::int64_t{sweep.position.stride(axis)}) > kMostPixels)
        return refuse(fmt::format("a stride or a dilation is above {}", kMostPixels));
    }
    windows.sweeps.push_back(sweep);
    windows.origin.offset += sweep.position * -sweep.stride;
    covered.push_back({sweep.position, sweep.extent});
  }
  for (const Bound& bound : product.a.bounds) {
    if (std::ranges::find(covered, bound) != covered.end()) continue;
    if ((bound.position.varies() & seen) != 0) return refuse(irregular);
    windows.origin.bounds.push_back(bound);
  }
  if (rows == 0 || seen != (rows | product.depth)) return refuse("its first operand has one row, or is broadcast");

  std::ranges::stable_sort(windows.sweeps, {}, [](const Sweep& sweep) { return sweep.stride.at_capacity(); });
  for (const Sweep& sweep : windows.sweeps) {
    for (const int axis : members(sweep.position.varies() & product.depth)) windows.tap_axes.push_back(axis);
  }
  windows.phase_axes = members(varies(product.b.bounds) & set_of(sides.b.rows));
  while (kernel.extent_of(windows.phase_axes) > kMostPhases) move_phases_out(product, windows);
  const std::int64_t phases = kernel.extent_of(windows.phase_axes);
  if (kernel.extent_of(windows.tap_axes) > kMostTaps)
    return refuse(fmt::format("its windows have more than {} taps", kMostTaps));
  for (std::int64_t number = 0; number < phases; ++number) windows.phases.push_back(phase_at(kernel, windows, number));
  const bool multiplies = std::ranges::any_of(windows.phases, [](const Phase& phase) { return phase.taps() > 0; });
  return multiplies ? std::optional(windows) : refuse("no tap reaches an output");
}

bool slides(const Kernel& kernel, const Windows& windows) {
  return std::ranges::any_of(windows.sweeps, [&](const Sweep& sweep) { return slides(kernel, sweep); });
}

std::vector<int> row_axes(const Kernel& kernel, const Windows& windows) {
  std::vector<int> axes;
  for (const Sweep& sweep : windows.sweeps) {
    for (const int axis : rows_of(kernel, sweep)) axes.push_back(axis);
  }
  return axes;
}

std::int64_t whole_share(const Kernel& kernel, const Windows& windows, const Sweep& sweep) {
  if (!masks_of(windows, sweep.position.varies()).empty()) return 1;
  std::int64_t share = 1;
  for (const int axis : rows_of(kernel, sweep)) share *= power_of_two_above(kernel.axes[axis].at_capacity());
  return share;
}

std::int64_t least_share(const Kernel& kernel, const Sweep& sweep) {
  const std::vector<int> rows = rows_of(kernel, sweep);
  return rows.size() > 1 && kernel.axes[rows[0]] <= kLongestPool ? power_of_two_above(kernel.axes[rows[0]]) : 1;
}

std::optional<Patch> make_patch(const Kernel& kernel, const Windows& windows, const std::vector<std::int64_t>& shares,
                                bool is_planar) {
  Patch patch;
  patch.is_planar = is_planar;
  patch.windows = windows;
  patch.axes = kernel.axes;
  patch.access = windows.origin;
  for (std::size_t s = 0; s < shares.size(); ++s) {
    const std::vector<int> rows = rows_of(kernel, windows.sweeps[s]);
    std::int64_t room = shares[s];
    for (const int axis : rows) {
      patch.axes[axis] = axis == rows.back() ? room : std::min<std::int64_t>(room, kernel.axes[axis]);
      room /= power_of_two_above(patch.axes[axis]);
    }
  }
  fill_spare_rows(kernel, patch, std::accumulate(shares.begin(), shares.end(), std::int64_t{1}, std::multiplies<>()));
  choose_runs(kernel, patch);
  for (const Sweep& sweep : windows.sweeps) {
    if (!add_sweep(kernel, sweep, patch) || patch.pixels() > kMostPixels) return std::nullopt;
  }
  return patch;
}

std::int64_t chunk_count(const Kernel& kernel, const Patch& patch) {
  return ceil_div(patch.windows.channels * kernel.product.value().element_bytes(), patch.cells * kCellBytes);
}

std::int64_t step_count(const Patch& patch, const Phase& phase) {
  return ceil_div(phase.taps() * patch.cells * kCellBytes, kLineBytes);
}

std::int64_t step_count(const Patch& patch) {
  std::int64_t steps = 0;
  for (const Phase& phase : patch.windows.phases) steps += step_count(patch, phase);
  return steps;
}

std::int64_t cell_pairs(const Patch& patch) {
  std::int64_t pairs = 0;
  for (const Phase& phase : patch.windows.phases) pairs += ceil_div(phase.taps() * patch.cells, 2);
  return pairs;
}

int neighbouring_rows(const Patch& patch, const std::vector<int>& rows) {
  std::int64_t run = 1;
  for (const int axis : rows) {
    if (patch.axes[axis] > 1 && patch.pixel.stride(axis) != run * patch.interleave) break;
    run *= patch.axes[axis];
  }
  return static_cast<int>(run);
}

std::vector<std::int64_t> whole_lines(const Kernel& kernel, const Windows& windows) {
  const Sweep& fastest = windows.sweeps[0];
  const std::vector<int> rows = rows_of(kernel, fastest);
  if (rows.size() != 1) return {};
  const Affine taps = fastest.position.without(~set_of(windows.tap_axes));
  const std::int64_t reach = taps.highest(kernel.axes) - taps.lowest(kernel.axes);
  const std::int64_t outputs = kernel.axes[rows[0]].at_capacity();
  return {round_up(outputs, 8), round_up(outputs + reach / step_of(fastest, only(rows[0])), 8)};
}

bool may_pair_taps(const Kernel& kernel, const Patch& patch) {
  return patch.windows.channels * kernel.product.value().element_bytes() <= kCellBytes && patch.interleave == 1 &&
         patch.windows.phases.size() == 1 && std::ranges::is_sorted(tap_pixels(patch));
}

std::int64_t gathering_rounds(const Patch& patch, int element_bytes, int warps) {
  const int registers_per_cell = patch.pixel_run * patch.channel_run * element_bytes < 4 ? 8 : 4;
  // See kBytesInFlight in templates/fusechain/sources/product/patch/patch.cuh.
  const int pieces_each = (patch.is_planar ? 48 : 32) / (registers_per_cell * patch.pixel_run);
  return ceil_div(patch.pixels() / patch.pixel_run * patch.cells, std::int64_t{32} * warps * pieces_each);
}

std::int64_t patch_bytes(const Patch& patch, int planes) {
  const int cells = (patch.is_planar ? patch.cells + patch.cells % 2 : patch.cells) * planes;
  return kCellBytes * (patch.is_planar ? (patch.pixels() | 1) * cells : patch.pixels() * (cells | 1));
}

std::vector<int> tap_pixels(const Patch& patch) {
  const std::vector<int>& axes = patch.windows.tap_axes;
  std::vector<int> pixels;
  for (const Phase& phase : patch.windows.phases) {
    for (std::int64_t tap = 0; tap < phase.taps(); ++tap) {
      std::int64_t pixel = patch.pixel.offset();
      std::int64_t rest = tap;
      for (std::size_t t = 0; t < axes.size(); rest /= phase.tap_counts[t++]) {
        pixel += (phase.first_taps[t] + rest % phase.tap_counts[t]) * patch.pixel.stride(axes[t]);
      }
      pixels.push_back(static_cast<int>(pixel));
    }
  }
  return pixels;
}

}  // namespace fusechain::plan
