// The candidates of templates/fusechain/sources/product/patch/loop.cuh and planar/loop.cuh.
#include <algorithm>
#include <array>
#include <map>
#include <numeric>
#include <utility>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {
namespace {

/// What the stages may need where each of their threads has 96.
constexpr int kCrowdedRegisters = 80;
constexpr int kMostPatches = 9;
constexpr int kPatchBarrierBytes = 16 * kMostPatches;
// With fewer pixels in a line of the tile, the eight rows of an ldmatrix meet in banks.
constexpr std::int64_t kLeastLine = 8;
constexpr int kMostKeptSteps = 64;
/// In the planar loop, a warpgroup has this many of the tile's columns. An instruction of fewer pixels than the least
/// run would spend its time reading them.
constexpr int kFilters = 64;
constexpr int kLeastRun = 32;
constexpr int kLongestRun = 256;
constexpr std::array kFilterBits = {
    ThreadBit{Side::row, 2},    ThreadBit{Side::row, 4},     ThreadBit{Side::column, 1},  ThreadBit{Side::column, 2},
    ThreadBit{Side::column, 4}, ThreadBit{Side::column, 16}, ThreadBit{Side::column, 32}, ThreadBit{Side::column, 64}};
/// Of a thread: two lines of 129 to 136 pixels still fit.
constexpr int kMostPlanarSums = 136;
/// What its stages may need of the 200 registers that each thread has.
constexpr int kCrewRegisters = 192;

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
      for (const auto& [line, patch] : boxes(rows, false)) {
        for (const int columns : widths()) try_tile(patch, rows, columns);
      }
    }
    // A split product holds one phase twice.
    const int most_rows = kMostPlanarSums * 2 / (phases_ + sides_.b.planes - 1);
    for (const int rows : {most_rows, most_rows / 2}) {
      for (const auto& [line, patch] : planar_boxes(rows)) {
        try_planar(patch, 2);
        if (kernel_.capacity_of(sides_.b.rows) > kFilters) try_planar(patch, 1);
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
  [[nodiscard]] std::map<std::int64_t, Patch> boxes(int rows, bool are_planar) const {
    std::map<std::int64_t, Patch> best;
    std::vector<std::int64_t> shares;
    visit_boxes(shares, rows, [&] { keep_better(best, shares, are_planar); });
    return best;
  }

  /// Those of up to `rows` rows. Beside powers of two, a line may be a whole line of the output, with or without the
  /// further pixels that its windows reach.
  [[nodiscard]] std::map<std::int64_t, Patch> planar_boxes(int rows) const {
    if (rows < kLeastRun) return {};
    std::map<std::int64_t, Patch> best = boxes(static_cast<int>(power_of_two_below(rows)), true);
    for (const std::int64_t line : whole_lines(kernel_, windows_)) {
      if (line > std::min(rows, kLongestRun) || best.contains(line)) continue;
      std::vector<std::int64_t> shares = {line};
      visit_boxes(shares, power_of_two_below(rows / line), [&] { keep_better(best, shares, true); });
    }
    return best;
  }

  void keep_better(std::map<std::int64_t, Patch>& best, const std::vector<std::int64_t>& shares, bool is_planar) const {
    std::optional<Patch> patch = make_patch(kernel_, windows_, shares, is_planar);
    if (!patch) return;
    const std::int64_t rows = std::reduce(shares.begin(), shares.end(), std::int64_t{1}, std::multiplies<>());
    const auto [entry, is_new] = best.try_emplace(shares[0], *patch);
    if (!is_new && work(*patch, rows) < work(entry->second, rows)) entry->second = std::move(*patch);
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
  [[nodiscard]] double work(const Patch& patch, std::int64_t rows) const {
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
    search_.for_each_epilogue(product, budget, [&](Schedule& layout, const StageCost& stages) {
      layout.threads = kWarpgroupLoopThreads + (pipelined ? kConsumerThreads : 0);
      const double waste = search_.wasted_bytes(layout);
      const bool has_clusters = search_.options.co_resident && search_.options.target.max_cluster_size >= 2;
      for_each_chunk_size(layout, 1, [&](Schedule& schedule) {
        if (!place_staged(schedule, pipelined)) return false;
        form_teams(*schedule.product());
        offer(schedule, stages, waste, 1);
        if (has_clusters && !schedule.product()->patch_loop()->keeps_weights && tile_count(schedule, Side::row) >= 2)
          offer(schedule, stages, waste, 2);
        return true;
      });
    });
  }

  /// Large chunks wait less often, and small ones leave more of shared memory to the weights. This visits the largest
  /// two that `visit` accepts, in multiples of `unit` cells.
  template <class Visit>
  void for_each_chunk_size(const Schedule& prototype, int unit, const Visit& visit) const {
    const std::int64_t units = ceil_div(windows_.channels * element_bytes_, std::int64_t{kCellBytes} * unit);
    int accepted = 0;
    for (std::int64_t most = 8 / unit, previous = 0; most >= 1 && accepted < 2; most /= 2) {
      const std::int64_t cells = unit * ceil_div(units, ceil_div(units, most));
      if (cells == std::exchange(previous, cells)) continue;
      Schedule schedule = prototype;
      ProductSchedule& product = *schedule.product();
      product.patch_loop()->patch.cells = static_cast<int>(cells);
      product.depth_extent = tile_steps(product) * kLineBytes / element_bytes_;
      accepted += visit(schedule) ? 1 : 0;
    }
  }

  [[nodiscard]] std::int64_t tile_steps(const ProductSchedule& product) const {
    return chunk_count(kernel_, *product.patch()) * step_count(*product.patch());
  }

  void try_planar(const Patch& patch, int crews) {
    const auto rows = static_cast<int>(point_count(patch.axes, set_of(sides_.a.rows)));
    int run = neighbouring_rows(patch, sides_.a.rows);
    if (run > kLongestRun) run /= 2;
    if (run < kLeastRun || run % 8 != 0 || rows * (phases_ + sides_.b.planes - 1) > 2 * kMostPlanarSums) return;
    ProductSchedule product = sides_;
    product.rows = rows;
    product.b.boxes = Boxes{2 * kFilters / crews};
    product.columns = product.b.boxes->rows * phases_;
    product.loop = PlanarLoop{{{}, patch}, run, crews};
    const StageBudget budget = {.registers = kCrewRegisters,
                                .accumulator_bits = std::span(kFilterBits).first(kFilterBits.size() + 1 - crews)};
    search_.for_each_epilogue(product, budget, [&](Schedule& schedule, const StageCost& stages) {
      schedule.threads = kWarpgroupLoopThreads;
      const double waste = search_.gpu.planar.unjoined_share * search_.wasted_bytes(schedule);
      for (int crew_columns = 1; crew_columns <= std::min<std::int64_t>(tile_count(schedule, Side::column), crews);
           ++crew_columns) {
        schedule.product()->crew_columns = crew_columns;
        for_each_chunk_size(schedule, may_pair_taps(kernel_, patch) ? 1 : 2, [&](Schedule& candidate) {
          if (!place_planar(candidate)) return false;
          form_teams(*candidate.product());
          const auto price = [&](const auto&...) { return planar_tile_time(search_, candidate, stages); };
          search_.offer(candidate, words(candidate), price, waste);
          return true;
        });
      }
    });
  }

  void offer(Schedule schedule, const StageCost& stages, double waste, int cluster_size) {
    ProductSchedule& product = *schedule.product();
    schedule.cluster_size = product.cluster_rows = cluster_size;
    product.b.boxes = Boxes{product.phase_columns() / cluster_size};
    const double tile = search_.gpu.patch.tile_factor * patch_tile_microseconds(search_, schedule, stages);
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

  /// Whether that many patches fit beside a ring of up to `stages`, of which `clear` stay out of a staged tile's way.
  bool place(Schedule& schedule, int patches, int stages, int clear) const {
    ProductSchedule& product = *schedule.product();
    PatchLoop& loop = *product.patch_loop();
    Patch& patch = loop.patch;
    const int stage_bytes = product.phase_columns() * product.b.planes * kLineBytes;
    // The spare rows of a planar patch's last line read past its end.
    const std::int64_t slack = patch.is_planar ? patch.axes[patch.pixel_axes[0]].at_capacity() * kCellBytes : 0;
    const std::int64_t bytes =
        patches * patch_bytes(patch, product.b.planes) + 32 * step_count(patch) + kPatchBarrierBytes + slack;
    if (bytes > search_.options.target.shared_bytes_per_block) return false;
    const std::optional<int> offset = search_.place_ring(schedule, loop, stage_bytes, stages, static_cast<int>(bytes));
    patch.copies = patches;
    patch.offset = offset.value_or(0);
    patch.bytes = static_cast<int>(bytes);
    return offset && loop.staging_offset >= clear * stage_bytes;
  }

  /// How many stages hold all the weights that a block needs; none if they are not worth trying to keep.
  [[nodiscard]] std::optional<int> kept_stages(const Schedule& schedule) const {
    const std::int64_t tiles = tile_count(schedule, Side::column) * tile_count(schedule, Side::batch);
    const std::int64_t steps = tiles * tile_steps(*schedule.product());
    if (tiles != schedule.product()->crew_columns || steps > kMostKeptSteps) return std::nullopt;
    return static_cast<int>(steps);
  }

  /// First keeps the weights, then queues a second tile, then gathers further ahead, as far as each fits.
  bool place_staged(Schedule& schedule, bool pipelined) const {
    ProductSchedule& product = *schedule.product();
    PatchLoop& loop = *product.patch_loop();
    const auto fits = [&](int tiles, int patches, int stages, int clear) {
      loop.queued_tiles = pipelined ? tiles : 0;
      return place(schedule, patches, stages, clear);
    };
    const std::optional<int> kept = kept_stages(schedule);
    for (const auto& [tiles, patches] :
         {std::pair(2, 8), std::pair(2, 4), std::pair(2, 3), std::pair(2, 2), std::pair(1, 3), std::pair(1, 2)}) {
      loop.keeps_weights = kept && fits(tiles, patches, *kept, *kept);
      if (loop.keeps_weights) return true;
    }
    // While the multipliers run the stages, the gatherers can fetch the whole of a short K.
    const auto ahead = static_cast<int>(std::min<std::int64_t>(chunk_count(kernel_, loop.patch), 6));
    for (int patches = ahead; !pipelined && step_count(loop.patch) <= 2 && patches > 2; --patches) {
      if (fits(1, patches, 8, 0) && product.stages >= 3) return true;
    }
    return fits(2, 2, 8, 6) || fits(1, 3, 8, 6) || fits(1, 2, 8, 0);
  }

  /// Crews that share their patches are a whole tile apart, so those must all be there at once.
  [[nodiscard]] std::int64_t least_patches(const ProductSchedule& product) const {
    return product.crew_columns > 1 ? chunk_count(kernel_, *product.patch()) + 1 : 2;
  }

  bool place_planar(Schedule& schedule) const {
    PatchLoop& loop = *schedule.product()->patch_loop();
    const std::int64_t least = least_patches(*schedule.product());
    const std::optional<int> kept = kept_stages(schedule);
    for (int patches = kMostPatches; kept && patches >= least; --patches) {
      loop.keeps_weights = place(schedule, patches, *kept, *kept);
      if (loop.keeps_weights) return true;
    }
    for (int patches = kMostPatches; patches >= least; --patches) {
      if (place(schedule, patches, 8, patches > least ? 6 : 3)) return true;
    }
    return false;
  }

  /// A patch that is too small to fill the gatherers' registers would have them wait for memory with little in flight.
  /// Each team needs places of its own in the ring, since crews do not free them in order.
  void form_teams(ProductSchedule& product) const {
    Patch& patch = product.patch_loop()->patch;
    const int warps = product.patch_loop()->keeps_weights ? 4 : 3;
    for (int teams = warps; teams > 1 && patch.teams == 1; --teams) {
      const int copies = patch.copies / teams * teams;
      if (warps % teams != 0 || copies < std::max<std::int64_t>(2 * teams, least_patches(product))) continue;
      if (gathering_rounds(patch, element_bytes_, warps / teams) > 1) continue;
      patch.teams = teams;
      patch.copies = copies;
    }
  }

  [[nodiscard]] Words words(const Schedule& schedule) const {
    const Patch& patch = *schedule.product()->patch();
    const int crew_columns = schedule.product()->crew_columns;
    std::vector<std::int64_t> box;
    for (const int axis : sides_.a.rows) box.insert(box.begin(), patch.axes[axis]);
    Words all = {{Key::box, box},
                 {Key::channels, {patch.cells * kCellBytes / element_bytes_}},
                 patch.is_planar ? Word(Key::crews, {schedule.crews() / crew_columns, crew_columns})
                                 : Word(Key::cluster_shape, {schedule.cluster_size, 1})};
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
