#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include <fmt/core.h>

#include "plan/arithmetic.hpp"
#include "plan/product_epilogue.hpp"
#include "plan/schedulers.hpp"

namespace fusechain::plan {
namespace {

constexpr int kHopperRows = 128;
constexpr int kHopperConsumers = 256;
constexpr int kHopperThreads = kHopperConsumers + 128;
constexpr int kHopperLineBytes = 128;
constexpr int kHopperBarrierBytes = 256;
/// What the stages may need where two blocks share an SM and each of their threads has 96.
constexpr int kSharedSmRegisters = 80;
constexpr int kPortableLineBytes = 64;
/// Rows of tiles in a band: with it, the tiles in flight on an H100 form a near square.
constexpr int kBandRows = 16;
constexpr double kClusterMicroseconds = 1.2;  // of its barriers at either end
constexpr double kL2BytesPerMicrosecondPerSm = 55e3;
/// Tensor cores under sustained load run below the clock that the stages see.
constexpr double kTensorCyclesPerMicrosecond = 1650;

struct PortableTile {
  int rows;
  int columns;
  int threads;
  int warp_rows;
};
constexpr std::array kPortableTiles = {PortableTile{128, 128, 256, 2}, PortableTile{128, 64, 256, 4},
                                       PortableTile{64, 64, 128, 2}, PortableTile{64, 16, 128, 4}};

/// Sorts the axes into rows, columns, batch and depth, each in the order that memory has them.
ProductSchedule sides_of(const Kernel& kernel, const Access& a, const Access& b) {
  const AxisSet axes = kernel.value_axes();
  const AxisSet depth = kernel.product.value().depth;
  const AxisSet batch = axes & a.varies() & b.varies();
  const AxisSet columns = axes & b.varies() & ~batch;
  ProductSchedule product;
  product.a = {.access = a, .rows = in_order_of(a.offset, axes & ~batch & ~columns)};
  product.b = {.access = b, .rows = in_order_of(b.offset, columns)};
  product.batch = in_order_of(a.offset, batch);
  // Of a convolution's operands, it is the weight that a good order of K makes contiguous.
  const bool follow_b = spans(b.offset, in_order_of(b.offset, depth), kernel.axes).size() <
                        spans(a.offset, in_order_of(a.offset, depth), kernel.axes).size();
  product.depth = in_order_of((follow_b ? b : a).offset, depth);
  return product;
}

class ProductSearch {
 public:
  ProductSearch(const Kernel& kernel, const Options& options, bool swapped, std::vector<Schedule>& found)
      : kernel_(kernel),
        options_(options),
        target_(options.target),
        product_(kernel.product.value()),
        sides_(swapped ? sides_of(kernel, product_.b, product_.a) : sides_of(kernel, product_.a, product_.b)),
        swapped_(swapped),
        element_bytes_(size_of(product_.a.array.dtype)),
        depth_(point_count(kernel.axes, product_.depth)),
        found_(found) {}

  void run() {
    for (const PortableTile& tile : kPortableTiles) try_portable(tile);
    if (target_.arch != 90 || target_.max_threads_per_block < kHopperThreads || is(MatmulMode::fma)) return;
    for (const int columns : {256, 192, 128, 64, 32, 16}) {
      const bool mostly_empty = columns > 16 && columns >= 2 * kernel_.extent_of(sides_.b.rows);
      if (mostly_empty || (is(MatmulMode::split) && columns > 128)) continue;
      try_hopper(columns, 1, 1, 1);
      if (columns <= 128 && !is(MatmulMode::split)) try_hopper(columns, 1, 1, 2);
      if (!options_.co_resident || target_.max_cluster_size < 2) continue;
      try_hopper(columns, 2, 1, 1);
      try_hopper(columns, 1, 2, 1);
    }
  }

 private:
  [[nodiscard]] bool is(MatmulMode mode) const { return element_bytes_ == 4 && product_.mode == mode; }

  /// Elements per copy along `axes`. A copy is whole or absent, so it must divide them.
  [[nodiscard]] int copy_run(const Access& access, const std::vector<int>& axes) const {
    const int run = aligned_run(kernel_, access, {.axes = axes, .tiling = {}}, kVectorBytes);
    return static_cast<int>(std::gcd(kernel_.extent_of(axes), std::int64_t{run}));
  }

  void choose_copies(FactorSchedule& factor) const {
    const auto starts_contiguous = [&](const std::vector<int>& axes) {
      return !axes.empty() && factor.access.offset.stride(axes[0]) == 1;
    };
    const int along_k = copy_run(factor.access, sides_.depth);
    const int along_rows = copy_run(factor.access, factor.rows);
    factor.k_major = along_k > 1 || !starts_contiguous(factor.rows);
    factor.run = factor.k_major ? along_k : along_rows;
  }

  /// A tile of rows that starts between two copies would misalign them.
  static void fit_copies(FactorSchedule& factor, const Schedule& schedule, Side side) {
    for (const Dimension& dim : schedule.dims) {
      if (factor.k_major || dim.side != side || dim.tiling.blocks == 1) continue;
      factor.run = static_cast<int>(std::gcd(dim.unit * dim.tiling.block_extent(), std::int64_t{factor.run}));
    }
  }

  [[nodiscard]] static int portable_bytes(const FactorSchedule& factor, int rows, int element_bytes) {
    return factor.k_major ? rows * (kPortableLineBytes + 16)
                          : (rows + 8) * element_bytes * (kPortableLineBytes / element_bytes);
  }

  void try_portable(const PortableTile& tile) {
    const bool mostly_empty = tile.columns > 16 && tile.columns >= 4 * kernel_.extent_of(sides_.b.rows);
    if (tile.threads > target_.max_threads_per_block || mostly_empty) return;
    ProductSchedule product = sides_;
    product.rows = tile.rows;
    product.columns = tile.columns;
    product.warp_rows = tile.warp_rows;
    choose_copies(product.a);
    choose_copies(product.b);
    for_each_epilogue(product, tile.threads, [&](Schedule& schedule, const StageCost& stages) {
      ProductSchedule& chosen = schedule.product.value();
      fit_copies(chosen.a, schedule, Side::row);
      fit_copies(chosen.b, schedule, Side::column);
      const int stage_bytes =
          portable_bytes(chosen.a, tile.rows, element_bytes_) + portable_bytes(chosen.b, tile.columns, element_bytes_);
      const int free_bytes = target_.shared_bytes_per_block - place_scratch(kernel_, schedule, 0);
      chosen.stages = std::min(free_bytes / stage_bytes, 4);
      if (chosen.stages < 2 || staging_bytes(schedule) > free_bytes) return;
      schedule.threads = tile.threads;
      schedule.shared_bytes =
          place_scratch(kernel_, schedule, std::max(chosen.stages * stage_bytes, staging_bytes(schedule)));
      schedule.blocks_per_sm = std::min(blocks_that_fit(target_, schedule.shared_bytes), 256 / tile.threads);
      if (place_tiles(schedule, false))
        finish(schedule, stages, portable_step_microseconds(chosen), kPortableLineBytes);
    });
  }

  /// Per SM, whatever number of blocks shares it.
  [[nodiscard]] double portable_step_microseconds(const ProductSchedule& product) const {
    const double area = product.rows * product.columns;
    const double tensor_cycles = area / 34 * (is(MatmulMode::split) ? 5 : 1);
    const double arithmetic = is(MatmulMode::fma) ? area * 16 / 100 : tensor_cycles;
    const double line = kPortableLineBytes / static_cast<double>(element_bytes_);
    const double copies = product.rows * line / product.a.run + product.columns * line / product.b.run;
    return (arithmetic + 3.0 * (product.rows + product.columns) / 2 + copies / 6) / kCyclesPerMicrosecond;
  }

  /// Whether a tensor map can describe the operand, with its K or else its rows contiguous.
  [[nodiscard]] bool is_mappable(const FactorSchedule& factor, bool k_major) const {
    const Access& access = factor.access;
    const std::int64_t unit = kVectorBytes / element_bytes_;
    const auto fits = [&](const std::vector<int>& axes, bool contiguous) {
      const std::vector<Span> found = spans(access.offset, axes, kernel_.axes);
      if (found.size() != 1) return found.empty();
      if (found[0].extent > std::numeric_limits<int>::max() / 4) return false;
      return contiguous ? found[0].stride == 1 : found[0].stride % unit == 0 && found[0].stride > 0;
    };
    return access.array.aligned && access.bounds.empty() && access.offset.offset() % unit == 0 &&
           fits(sides_.depth, k_major) && fits(factor.rows, !k_major) && fits(sides_.batch, false);
  }

  /// False if the operand would have to be unfolded, or copied for no better reason than a misaligned pointer.
  bool choose_boxes(FactorSchedule& factor, int rows, int sharers, bool must_repack, bool may_be_mn_major) const {
    factor.box_rows = rows / sharers;
    if (!must_repack && is_mappable(factor, true)) return true;
    if (!must_repack && may_be_mn_major && element_bytes_ == 2 && rows % (64 * sharers) == 0 &&
        is_mappable(factor, false)) {
      factor.k_major = false;
      factor.box_rows = 64;
      return true;
    }
    factor.repacked = true;
    const std::int64_t elements = kernel_.extent_of(factor.rows) * kernel_.extent_of(sides_.batch) * depth_;
    return factor.access.array.aligned && factor.access.bounds.empty() &&
           elements * element_bytes_ == kernel_.bytes(factor.access) &&
           std::max({depth_, kernel_.extent_of(factor.rows), kernel_.extent_of(sides_.batch)}) <
               std::numeric_limits<int>::max() / 4;
  }

  void try_hopper(int columns, int cluster_rows, int cluster_columns, int blocks_per_sm) {
    ProductSchedule product = sides_;
    product.hopper = true;
    product.rows = kHopperRows;
    product.columns = columns;
    product.cluster_rows = cluster_rows;
    product.cluster_columns = cluster_columns;
    // Stages that split a side may start its tiles at any row, which only a K-major box can.
    const bool plain = kernel_.reductions.empty() || (group_axes(kernel_, product.a.rows, true).size() < 2 &&
                                                      group_axes(kernel_, product.b.rows, true).size() < 2);
    if (!choose_boxes(product.a, kHopperRows, cluster_columns, false, plain) ||
        !choose_boxes(product.b, columns, cluster_rows, is(MatmulMode::split), plain)) {
      return;
    }
    for_each_epilogue(product, kHopperConsumers, [&](Schedule& schedule, const StageCost& stages) {
      if (tile_count(schedule, Side::row) < cluster_rows || tile_count(schedule, Side::column) < cluster_columns)
        return;
      ProductSchedule& chosen = schedule.product.value();
      const int stage_bytes = (kHopperRows + columns * (is(MatmulMode::split) ? 2 : 1)) * kHopperLineBytes;
      if (blocks_per_sm > 1 && stages.registers > kSharedSmRegisters) return;
      schedule.blocks_per_sm = blocks_per_sm;
      const int free_bytes =
          shared_bytes_each(target_, blocks_per_sm) - place_scratch(kernel_, schedule, 0) - kHopperBarrierBytes;
      chosen.stages = std::min(free_bytes / stage_bytes, 8);
      // As far up as it goes, to leave the most stages to the next tile.
      chosen.staging_offset = std::min((free_bytes - staging_bytes(schedule)) / 16 * 16, chosen.stages * stage_bytes);
      if (chosen.stages < 2 || staging_bytes(schedule) > free_bytes) return;
      chosen.barrier_offset = std::max(chosen.stages * stage_bytes, chosen.staging_offset + staging_bytes(schedule));
      schedule.shared_bytes = place_scratch(kernel_, schedule, chosen.barrier_offset + kHopperBarrierBytes);
      schedule.threads = blocks_per_sm == 1 ? kHopperThreads : kHopperConsumers + 32;
      schedule.cluster_size = cluster_rows * cluster_columns;
      if (place_tiles(schedule, true)) finish(schedule, stages, hopper_step_microseconds(chosen), kHopperLineBytes);
    });
  }

  /// The tensor cores, shared memory or L2, whichever is slowest.
  [[nodiscard]] double hopper_step_microseconds(const ProductSchedule& product) const {
    const double planes = is(MatmulMode::split) ? 2 : 1;
    const double rows = product.rows;
    const double columns = product.columns * planes;
    const double tensor = 4 * columns * (is(MatmulMode::split) ? 1.06 : 1);
    const double shared = 1.6 * rows + 3 * columns;
    const double fetched = (rows / product.cluster_columns + columns / product.cluster_rows) * kHopperLineBytes;
    return std::max(tensor, shared) / kTensorCyclesPerMicrosecond + 0.05 * fetched / kL2BytesPerMicrosecondPerSm +
           std::max(0.0, fetched / kL2BytesPerMicrosecondPerSm - tensor / kTensorCyclesPerMicrosecond) / 2;
  }

  /// With and without an exchange, where that makes a difference.
  template <class Visit>
  void for_each_epilogue(const ProductSchedule& product, int threads, Visit visit) const {
    for (bool exchange = options_.co_resident;; exchange = false) {
      Schedule schedule;
      schedule.product = product;
      const std::optional<StageCost> stages = lay_out_epilogue(kernel_, schedule, threads, exchange);
      const bool again = exchange && (!stages || schedule.across);
      if (stages) visit(schedule, *stages);
      if (!again) return;
    }
  }

  /// Chooses the band and the grid. Tiles that exchange wait for each other, so they must all be in one wave.
  bool place_tiles(Schedule& schedule, bool persistent) const {
    ProductSchedule& product = schedule.product.value();
    const std::int64_t down = ceil_div(tile_count(schedule, Side::row), product.cluster_rows);
    const std::int64_t across = ceil_div(tile_count(schedule, Side::column), product.cluster_columns);
    const std::int64_t count = down * across * tile_count(schedule, Side::batch);
    const std::int64_t resident = target_.sm_count * schedule.blocks_per_sm / schedule.cluster_size;
    if (count > std::numeric_limits<int>::max() / 4) return false;
    product.band = std::min<std::int64_t>(down, kBandRows / product.cluster_rows);

    std::int64_t together = 1;
    if (schedule.across) {
      const Dimension& dim = schedule.dims[*schedule.across];
      const bool groups_are_runs = dim.tiling.blocks % product.cluster_rows == 0 &&
                                   &dim == &*std::find_if(schedule.dims.begin(), schedule.dims.end(),
                                                          [](const Dimension& d) { return d.side == Side::row; });
      if (dim.side == Side::row) {
        together = product.band = groups_are_runs ? dim.tiling.blocks / product.cluster_rows : down;
      } else {
        product.band = std::clamp<std::int64_t>(resident / across, 1, down);
        together = product.band * across;
      }
      if (together > resident) return false;
    }
    const std::int64_t wave = count <= resident ? count : resident / together * together;
    // The same number of waves on fewer blocks leaves each more of L2 and of the power budget.
    const std::int64_t balanced = std::min(wave, round_up(ceil_div(count, ceil_div(count, wave)), together));
    schedule.blocks = (persistent || schedule.across ? balanced : count) * schedule.cluster_size;
    return true;
  }

  [[nodiscard]] double later_microseconds(const Schedule& schedule) const {
    const ProductSchedule& product = schedule.product.value();
    double launches = schedule.across ? 1 : 0;
    double bytes = 0;
    for (const FactorSchedule* factor : {&product.a, &product.b}) {
      const int planes = factor == &product.b && is(MatmulMode::split) ? 2 : 1;
      launches += factor->repacked ? 1 : 0;
      bytes += factor->repacked ? static_cast<double>(kernel_.bytes(factor->access)) * (1 + 2 * planes) : 0;
    }
    for (std::size_t r = 0; r < schedule.scopes.size(); ++r) {
      if (schedule.scopes[r] != Scope::split) continue;
      const std::vector<std::uint32_t> stages = kernel_.stages_using();
      const auto accumulator = std::find_if(kernel_.values.begin(), kernel_.values.end(),
                                            [](const Value& value) { return value.as<Accumulator>() != nullptr; });
      const bool read_again = stages[accumulator - kernel_.values.begin()] >> (kernel_.reductions[r].stage + 1) != 0;
      launches += read_again ? 3 : 1.2;
      bytes +=
          read_again ? 3.0 * element_bytes_ * static_cast<double>(point_count(kernel_.axes, kernel_.value_axes())) : 0;
    }
    return launches * kLaunchMicroseconds + bytes / memory_rate(target_);
  }

  /// What device memory supplies: an operand that outgrows L2 comes again for each wave that needs it.
  [[nodiscard]] double operand_traffic(const Schedule& schedule) const {
    const ProductSchedule& product = schedule.product.value();
    const auto rows = static_cast<double>(tile_count(schedule, Side::row));
    const auto columns = static_cast<double>(tile_count(schedule, Side::column));
    const auto band = static_cast<double>(product.band * product.cluster_rows);
    const double wave_columns = std::clamp(target_.sm_count * schedule.blocks_per_sm / band, 1.0, columns);
    const auto a = static_cast<double>(kernel_.bytes(product.a.access));
    const auto b =
        static_cast<double>(kernel_.bytes(product.b.access)) * (product.hopper && is(MatmulMode::split) ? 2 : 1);
    const double kept = 0.4 * static_cast<double>(target_.l2_bytes * tile_count(schedule, Side::batch));
    return a * (a * band / rows < kept ? 1 : columns / wave_columns) + b * (b < kept ? 1 : std::ceil(rows / band));
  }

  void finish(Schedule& schedule, const StageCost& stages, double step_microseconds, int line_bytes) {
    const ProductSchedule& product = schedule.product.value();
    const auto clusters = ceil_div(tile_count(schedule, Side::row), product.cluster_rows) *
                          ceil_div(tile_count(schedule, Side::column), product.cluster_columns) *
                          tile_count(schedule, Side::batch);
    const std::int64_t sms = std::min<std::int64_t>(schedule.blocks, target_.sm_count);
    const auto tiles_per_sm = static_cast<double>(ceil_div(clusters * schedule.cluster_size, sms));
    const auto steps = static_cast<double>(ceil_div(depth_ * element_bytes_, line_bytes));
    // A step takes at least its share of a trip to memory.
    const double step =
        std::max(step_microseconds, kMemoryLatencyMicroseconds / (product.stages * schedule.blocks_per_sm));
    const double staging =
        product.rows * product.columns * 4.0 * (1 + kernel_.stage_count()) / 128 / kCyclesPerMicrosecond;
    // An exchange also waits for the slowest of its main loops.
    const double straggling = schedule.across ? 0.01 * steps * step : 0;
    const double waiting =
        (stages.merge_microseconds + straggling + kMemoryLatencyMicroseconds) / schedule.blocks_per_sm;
    const double epilogue = staging + waiting + overlapped({stages.issue_microseconds, stages.transfer_microseconds});
    const bool takes_turns = schedule.blocks_per_sm > 1 && tiles_per_sm > 1;
    const double tile = takes_turns ? 1.1 * overlapped({steps * step, epilogue}) : steps * step + epilogue;

    double bytes = operand_traffic(schedule);
    for (const Access* access : kernel_.accesses()) bytes += static_cast<double>(kernel_.bytes(*access));
    // Tiles come from memory in short pieces of many rows, which measures slower than a stream.
    const double rate = std::min(0.86 * memory_rate(target_), static_cast<double>(sms) * kL2BytesPerMicrosecondPerSm);
    schedule.microseconds = overlapped({tiles_per_sm * tile, bytes / rate}) + later_microseconds(schedule) +
                            (schedule.cluster_size > 1 ? kClusterMicroseconds : 0);

    schedule.name = fmt::format("{} tile={}x{}", product.hopper ? "hopper" : "portable", product.rows, product.columns);
    if (product.hopper) schedule.name += fmt::format(" cluster={}x{}", product.cluster_rows, product.cluster_columns);
    if (product.hopper && schedule.blocks_per_sm > 1) schedule.name += " paired";
    schedule.name += swapped_ ? " swapped" : " direct";
    if (product.a.repacked || product.b.repacked) schedule.name += " repacked";
    for (int r = 0; r < std::ssize(schedule.scopes); ++r)
      schedule.name += fmt::format(" {}", residency(kernel_, schedule, r));
    found_.push_back(std::move(schedule));
  }

  const Kernel& kernel_;
  const Options& options_;
  const Target& target_;
  const Product& product_;
  const ProductSchedule sides_;
  const bool swapped_;
  const int element_bytes_;
  const std::int64_t depth_;
  std::vector<Schedule>& found_;
};

}  // namespace

std::vector<Schedule> product_candidates(const Kernel& kernel, const Options& options) {
  std::vector<Schedule> found;
  for (const bool swapped : {false, true}) ProductSearch(kernel, options, swapped, found).run();
  return found;
}

}  // namespace fusechain::plan
