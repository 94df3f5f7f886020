#include "plan/schedule/product/patch/search.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fusechain::plan {
namespace {

constexpr int kPatchBarrierBytes = 16 * kMostPatches;
/// Of a step's row in the table of where its cells lie in a patch.
constexpr int kDistanceBytes = 32;
/// With fewer pixels in a line of the tile, the eight rows of an ldmatrix meet in banks.
constexpr std::int64_t kLeastLine = 8;
constexpr int kMostKeptSteps = 64;

}  // namespace

std::optional<PatchSearch> PatchSearch::of(ProductSearch& search) {
  const Product& product = search.kernel.product.value();
  ProductSchedule sides = sides_of(search.kernel, product.a);
  std::optional<Windows> windows = find_windows(search, sides);
  if (!windows) return std::nullopt;
  const bool is_matrix = windows->tap_axes.empty() && product.a.bounds.empty() &&
                         spans(product.a.offset, sides.a.rows, search.kernel.axes).size() == 1;
  const bool runs_along_k = windows->tap_axes.empty() && windows->channel_stride <= 1;
  if (!slides(search.kernel, *windows)) search.refuse_patches("it is for convolutions");
  if (is_matrix && runs_along_k) return std::nullopt;  // TMA reads that better
  PatchSearch patches(search, std::move(sides), std::move(*windows));
  patches.is_image = !is_matrix && !runs_along_k;
  return patches;
}

PatchSearch::PatchSearch(ProductSearch& search, ProductSchedule all_sides, Windows found)
    : search(search), sides(std::move(all_sides)), windows(std::move(found)) {
  sides.a.rows = row_axes(kernel, windows);
  const AxisSet phase_axes = set_of(windows.phase_axes) | set_of(windows.outer_phase_axes);
  std::erase_if(sides.b.rows, [&](int axis) { return has(phase_axes, axis); });
  sides.batch.insert(sides.batch.begin(), windows.outer_phase_axes.begin(), windows.outer_phase_axes.end());
  sides.b.repacked = true;
  sides.b.planes = kernel.product.value().is(MatmulMode::split) ? 2 : 1;
}

void PatchSearch::find_boxes(Patches& best, std::vector<std::int64_t> shares, std::int64_t room,
                             bool are_planar) const {
  if (shares.size() == windows.sweeps.size()) {
    std::optional<Patch> patch = make_patch(kernel, windows, shares, are_planar);
    if (!patch) return;
    const auto [entry, is_new] = best.try_emplace(shares[0], *patch);
    const std::int64_t rows = std::reduce(shares.begin(), shares.end(), std::int64_t{1}, std::multiplies<>());
    if (!is_new && work(*patch, rows) < work(entry->second, rows)) entry->second = std::move(*patch);
    return;
  }
  const Sweep& sweep = windows.sweeps[shares.size()];
  std::int64_t later_whole = 1;
  std::int64_t later_least = 1;
  for (std::size_t s = shares.size() + 1; s < windows.sweeps.size(); ++s) {
    later_whole *= whole_share(kernel, windows, windows.sweeps[s]);
    later_least *= least_share(kernel, windows.sweeps[s]);
  }
  // The last sweep takes what the input is too small to fill.
  const std::int64_t whole = whole_share(kernel, windows, sweep);
  const std::int64_t most =
      later_whole == 1 ? room : std::min(whole, std::max(room / later_least, ceil_div(room, later_whole)));
  const std::int64_t least =
      std::max({least_share(kernel, sweep), shares.empty() ? kLeastLine : 1, room / later_whole});
  for (shares.push_back(std::min(least, most)); shares.back() <= most; shares.back() *= 2)
    find_boxes(best, shares, room / shares.back(), are_planar);
}

// Fetching a pixel costs about as much as multiplying one row by two taps.
double PatchSearch::work(const Patch& patch, std::int64_t rows) const {
  double tiles = 1;
  for (const int axis : sides.a.rows)
    tiles *= static_cast<double>(ceil_div(kernel.axes[axis].at_capacity(), patch.axes[axis]));
  return tiles * static_cast<double>(rows * kernel.extent_of(windows.tap_axes) + 2 * patch.pixels());
}

void PatchSearch::for_each_chunk_size(const Schedule& prototype, int unit,
                                      const std::function<bool(Schedule&)>& visit) const {
  const std::int64_t units = ceil_div(windows.channels * element_bytes, std::int64_t{kCellBytes} * unit);
  int accepted = 0;
  for (std::int64_t most = 8 / unit, previous = 0; most >= 1 && accepted < 2; most /= 2) {
    const std::int64_t cells = unit * ceil_div(units, ceil_div(units, most));
    if (cells == std::exchange(previous, cells)) continue;
    Schedule schedule = prototype;
    Patch& patch = schedule.product()->gathering_loop()->patch;
    patch.cells = static_cast<int>(cells);
    schedule.product()->depth_extent = tile_steps(patch) * kLineBytes / element_bytes;
    accepted += visit(schedule) ? 1 : 0;
  }
}

std::int64_t PatchSearch::tile_steps(const Patch& patch) const {
  return chunk_count(kernel, patch) * step_count(patch);
}

bool PatchSearch::place(Schedule& schedule, int patches, int stages, int clear) const {
  ProductSchedule& product = *schedule.product();
  GatheringLoop& loop = *product.gathering_loop();
  Patch& patch = loop.patch;
  // The spare rows of a planar patch's last line read past its end.
  const std::int64_t slack = patch.is_planar ? patch.axes[patch.pixel_axes[0]].at_capacity() * kCellBytes : 0;
  const std::int64_t bytes =
      patches * patch_bytes(patch, product.b.planes) + kDistanceBytes * step_count(patch) + kPatchBarrierBytes + slack;
  if (bytes > search.options.target.shared_bytes_per_block) return false;
  const std::optional<int> offset =
      search.place_ring(schedule, loop, product.weight_stage_bytes(), stages, static_cast<int>(bytes));
  patch.copies = patches;
  patch.offset = offset.value_or(0);
  patch.bytes = static_cast<int>(bytes);
  return offset && loop.staging_offset >= clear * product.weight_stage_bytes();
}

std::optional<int> PatchSearch::kept_stages(const Schedule& schedule) const {
  const std::int64_t tiles = tile_count(schedule, Side::column) * tile_count(schedule, Side::batch);
  const std::int64_t steps = tiles * tile_steps(*schedule.product()->patch());
  if (tiles != schedule.product()->crew_columns() || steps > kMostKeptSteps) return std::nullopt;
  return static_cast<int>(steps);
}

Words PatchSearch::words(const Patch& patch) const {
  std::vector<std::int64_t> box;
  for (const int axis : sides.a.rows) box.insert(box.begin(), patch.axes[axis]);
  return {{Key::box, box}, {Key::channels, {patch.cells * kCellBytes / element_bytes}}};
}

}  // namespace fusechain::plan
