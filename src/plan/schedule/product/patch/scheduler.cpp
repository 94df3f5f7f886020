// The candidates of templates/fusechain/sources/product/patch/loop.cuh.
#include <algorithm>
#include <map>
#include <utility>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {
namespace {

/// What the stages may need where each of their threads has 96.
constexpr int kCrowdedRegisters = 80;
constexpr int kMostPatches = 6;
constexpr int kPatchBarrierBytes = 16 * kMostPatches;
// With fewer pixels in a line of the tile, the eight rows of an ldmatrix meet in banks.
constexpr std::int64_t kLeastLine = 8;
constexpr int kMostKeptSteps = 64;

class PatchSearch {
 public:
  PatchSearch(ProductSearch& search, ProductSchedule sides, Windows windows)
      : search_(search), sides_(std::move(sides)), windows_(std::move(windows)) {
    sides_.a.rows = row_axes(kernel_, windows_);
    const AxisSet phase_axes = set_of(windows_.phase_axes) | set_of(windows_.outer_phase_axes);
    std::erase_if(sides_.b.rows, [&](int axis) { return has(phase_axes, axis); });
    sides_.batch.insert(sides_.batch.begin(), windows_.outer_phase_axes.begin(), windows_.outer_phase_axes.end());
    sides_.b.repacked = true;
    sides_.b.planes = kernel_.product.value().is(MatmulMode::split) ? 2 : 1;
  }

  void run() {
    for (const int rows : {128, 256}) {
      for (const auto& [line, patch] : boxes(rows)) {
        for (const int columns : widths()) try_tile(patch, rows, columns);
      }
    }
  }

 private:
  /// The widths that waste few columns, down to a quarter of the widest useful one.
  [[nodiscard]] std::vector<int> widths() const {
    const std::int64_t columns = kernel_.capacity_of(sides_.b.rows);
    std::vector<int> found;
    for (const int width : {256, 192, 160, 128, 96, 64, 32, 16}) {
      const bool wasteful = width > 16 && 2 * round_up(columns, width) > 3 * round_up(columns, 16);
      if (!wasteful && width * phases_ <= 256 && (found.empty() || 4 * width >= found[0])) found.push_back(width);
    }
    return found;
  }

  /// For each length of the tile's lines, the patch that takes the least work over the whole input.
  [[nodiscard]] std::map<std::int64_t, Patch> boxes(int rows) const {
    std::map<std::int64_t, Patch> best;
    std::vector<std::int64_t> shares;
    visit_boxes(shares, rows, [&] {
      std::optional<Patch> patch = make_patch(kernel_, windows_, shares);
      if (!patch) return;
      const auto [entry, is_new] = best.try_emplace(shares[0], *patch);
      if (!is_new && work(*patch, rows) < work(entry->second, rows)) entry->second = std::move(*patch);
    });
    return best;
  }

  /// Shares `room` rows among the remaining sweeps in every way. The last takes what the input is too small to fill.
  template <class Visit>
  void visit_boxes(std::vector<std::int64_t>& shares, std::int64_t room, const Visit& visit) const {
    if (shares.size() == windows_.sweeps.size()) return visit();
    const Sweep& sweep = windows_.sweeps[shares.size()];
    std::int64_t later_whole = 1;
    std::int64_t later_least = 1;
    for (std::size_t s = shares.size() + 1; s < windows_.sweeps.size(); ++s) {
      later_whole *= whole_share(kernel_, windows_, windows_.sweeps[s]);
      later_least *= least_share(kernel_, windows_.sweeps[s]);
    }
    const std::int64_t whole = whole_share(kernel_, windows_, sweep);
    const std::int64_t most =
        later_whole == 1 ? room : std::min(whole, std::max(room / later_least, ceil_div(room, later_whole)));
    const std::int64_t least =
        std::max({least_share(kernel_, sweep), shares.empty() ? kLeastLine : 1, room / later_whole});
    for (std::int64_t share = std::min(least, most); share <= most; share *= 2) {
      shares.push_back(share);
      visit_boxes(shares, room / share, visit);
      shares.pop_back();
    }
  }

  /// Fetching a pixel costs about as much as multiplying one row by two taps.
  [[nodiscard]] double work(const Patch& patch, int rows) const {
    double tiles = 1;
    for (const int axis : sides_.a.rows)
      tiles *= static_cast<double>(ceil_div(kernel_.axes[axis].at_capacity(), patch.axes[axis]));
    return tiles * static_cast<double>(rows * kernel_.extent_of(windows_.tap_axes) + 2 * patch.pixels());
  }

  void try_tile(const Patch& patch, int rows, int width) {
    // A split product holds one phase twice.
    const int accumulators = rows / 128 * (phases_ + sides_.b.planes - 1) * width / 2;
    if (accumulators > (sides_.b.planes == 2 ? 128 : 160)) return;
    ProductSchedule product = sides_;
    product.rows = rows;
    product.columns = width * phases_;
    product.loop = PatchLoop{{}, patch};
    try_stages(product, false);
    if (accumulators <= 64 && search_.may_pipeline(kConsumerThreads)) try_stages(product, true);
  }

  void try_stages(const ProductSchedule& product, bool pipelined) {
    const StageBudget budget = {.threads = kConsumerThreads,
                                .registers = pipelined ? kCrowdedRegisters : kAmpleRegisters,
                                .holds_tile = !pipelined};
    search_.for_each_epilogue(product, budget, [&](const Schedule& schedule, const StageCost& stages) {
      try_chunks(schedule, stages, search_.wasted_bytes(schedule), pipelined);
    });
  }

  /// Large chunks wait less often, and small ones leave more of shared memory to the weights.
  void try_chunks(const Schedule& prototype, const StageCost& stages, double waste, bool pipelined) {
    const std::int64_t all_cells = ceil_div(windows_.channels * element_bytes_, kCellBytes);
    int offered = 0;
    for (std::int64_t most = 8, previous = 0; most >= 1 && offered < 2; most /= 2) {
      const std::int64_t cells = ceil_div(all_cells, ceil_div(all_cells, most));
      if (cells == std::exchange(previous, cells)) continue;
      Schedule schedule = prototype;
      auto& loop = std::get<PatchLoop>(schedule.product()->loop);
      schedule.threads = kWarpgroupLoopThreads + (pipelined ? kConsumerThreads : 0);
      loop.patch.cells = static_cast<int>(cells);
      if (!place_memory(schedule, pipelined)) continue;
      ++offered;
      offer(schedule, stages, waste, 1);
      const bool has_clusters = search_.options.co_resident && search_.options.target.max_cluster_size >= 2;
      if (has_clusters && !loop.keeps_weights && tile_count(schedule, Side::row) >= 2) {
        offer(schedule, stages, waste, 2);
      }
    }
  }

  void offer(Schedule schedule, const StageCost& stages, double waste, int cluster_size) {
    ProductSchedule& product = *schedule.product();
    schedule.cluster_size = product.cluster_rows = cluster_size;
    product.b.boxes = Boxes{product.phase_columns() / cluster_size};
    const double tile = patch_tile_microseconds(search_, schedule, stages);
    const auto price = [=](const auto&...) { return [=](double /*tiles*/) { return tile; }; };
    search_.offer(schedule, words(schedule), price, unjoined_share(schedule) * waste);
  }

  /// Neighbouring tiles are in flight together, so L2 joins most of the short pieces that they store. Odd lines of
  /// float32 pass through it too quickly for that, above all in the bursts of a loop that stops to store.
  [[nodiscard]] double unjoined_share(const Schedule& schedule) const {
    const auto& fitted = search_.gpu.patch;
    if (element_bytes_ < 4 || schedule.dims[0].tiling.vector > 1) return fitted.unjoined_share;
    return schedule.product()->queued_tiles() > 0 ? fitted.odd_queued_unjoined_share : fitted.odd_unjoined_share;
  }

  /// First keeps the weights, then queues a second tile, then gathers further ahead, as far as each fits.
  bool place_memory(Schedule& schedule, bool pipelined) const {
    ProductSchedule& product = *schedule.product();
    auto& loop = std::get<PatchLoop>(product.loop);
    Patch& patch = loop.patch;
    const std::int64_t steps = chunk_count(kernel_, patch) * step_count(patch);
    product.depth_extent = steps * kLineBytes / element_bytes_;
    const int stage_bytes = product.phase_columns() * product.b.planes * kLineBytes;
    const std::int64_t patch_bytes = patch.pixels() * (patch.cells * product.b.planes | 1) * kCellBytes;
    // Whether `clear` stages of the ring stay out of the staged tile's way.
    const auto place = [&](int tiles, int patches, int stages, int clear) {
      const std::int64_t bytes = patches * patch_bytes + 32 * step_count(patch) + kPatchBarrierBytes;
      if (bytes > search_.options.target.shared_bytes_per_block) return false;
      loop.queued_tiles = pipelined ? tiles : 0;
      const std::optional<int> offset =
          search_.place_ring(schedule, loop, stage_bytes, stages, static_cast<int>(bytes));
      patch.copies = patches;
      patch.offset = offset.value_or(0);
      patch.bytes = static_cast<int>(bytes);
      return offset && loop.staging_offset >= clear * stage_bytes;
    };
    const bool has_one_b = tile_count(schedule, Side::column) * tile_count(schedule, Side::batch) == 1;
    loop.keeps_weights = has_one_b && steps <= kMostKeptSteps;
    for (const auto& [tiles, patches] : {std::pair(2, 3), std::pair(2, 2), std::pair(1, 3), std::pair(1, 2)}) {
      if (loop.keeps_weights && place(tiles, patches, static_cast<int>(steps), static_cast<int>(steps))) return true;
    }
    loop.keeps_weights = false;
    // While the multipliers run the stages, the gatherers can fetch the whole of a short K.
    const auto ahead = static_cast<int>(std::min<std::int64_t>(chunk_count(kernel_, patch), kMostPatches));
    for (int patches = ahead; !pipelined && step_count(patch) <= 2 && patches > 2; --patches) {
      if (place(1, patches, 8, 0) && product.stages >= 3) return true;
    }
    return place(2, 2, 8, 6) || place(1, 3, 8, 6) || place(1, 2, 8, 0);
  }

  [[nodiscard]] Words words(const Schedule& schedule) const {
    const Patch& patch = *schedule.product()->patch();
    std::vector<std::int64_t> box;
    for (const int axis : sides_.a.rows) box.insert(box.begin(), patch.axes[axis]);
    Words all = {{Key::box, box},
                 {Key::channels, {patch.cells * kCellBytes / element_bytes_}},
                 {Key::cluster_shape, {schedule.cluster_size, 1}}};
    if (schedule.product()->queued_tiles() > 0) all.emplace_back(Key::pipelined);
    return all;
  }

  ProductSearch& search_;
  const Kernel& kernel_ = search_.kernel;
  ProductSchedule sides_;
  const Windows windows_;
  const int element_bytes_ = kernel_.product.value().element_bytes();
  const int phases_ = static_cast<int>(windows_.phases.size());
};

}  // namespace

bool search_patches(ProductSearch& search) {
  const Product& product = search.kernel.product.value();
  ProductSchedule sides = sides_of(search.kernel, product.a);
  std::optional<Windows> windows = find_windows(search, sides);
  if (!windows) return false;
  const bool is_matrix = windows->tap_axes.empty() && product.a.bounds.empty() &&
                         spans(product.a.offset, sides.a.rows, search.kernel.axes).size() == 1;
  const bool runs_along_k = windows->tap_axes.empty() && windows->channel_stride <= 1;
  search.refuse(Key::patch,
                slides(search.kernel, *windows)
                    ? "no patch of its input fits in shared memory; its windows or their strides are too large"
                    : "it is for convolutions");
  if (is_matrix && runs_along_k) return false;  // TMA reads that better
  const std::size_t before = search.found.size();
  PatchSearch(search, std::move(sides), std::move(*windows)).run();
  return search.found.size() > before && !is_matrix && !runs_along_k;
}

}  // namespace fusechain::plan
