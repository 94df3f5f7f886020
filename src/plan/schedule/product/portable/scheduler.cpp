// The candidates of templates/fusechain/sources/product/portable/loop.cuh.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {
namespace {

constexpr int kLargestPool = 64;
/// Of one SM. With more, a thread would lack registers.
constexpr int kMostResidentThreads = 256;

struct PortableTile {
  int rows;
  int columns;
  int threads;
  int warp_rows;

  /// Whether a warp has 64 x 64 of it.
  [[nodiscard]] bool fills_registers() const { return rows * columns >= 128 * threads; }
};
constexpr std::array kPortableTiles = {PortableTile{128, 256, 256, 2}, PortableTile{128, 128, 128, 2},
                                       PortableTile{256, 64, 128, 4},  PortableTile{128, 128, 256, 2},
                                       PortableTile{128, 64, 128, 2},  PortableTile{128, 32, 128, 4},
                                       PortableTile{64, 64, 128, 2},   PortableTile{64, 16, 128, 4}};

/// Whether the stages ignore what lies past the bound, as they do past the end of a ragged split of the columns.
bool ends_result(const Kernel& kernel, const Bound& bound) {
  Bounds ends;
  const auto add = [&](const Bounds& bounds) { ends.insert(ends.end(), bounds.begin(), bounds.end()); };
  for (const Store& store : kernel.stores) add(store.access.bounds);
  for (const Reduction& reduction : kernel.reductions) add(reduction.bounds);
  for (const Value& value : kernel.values) {
    if (const auto* pad = value.as<Pad>()) add(pad->bounds);
  }
  return std::ranges::find(ends, bound) != ends.end();
}

/// Where a transposed convolution has no weight, the input reads as zero too, lest an infinity there give NaN.
Access masked_input(const Kernel& kernel) {
  const Product& product = kernel.product.value();
  Access input = product.a;
  for (const Bound& bound : product.b.bounds) {
    if (!ends_result(kernel, bound)) require(input.bounds, bound, kernel.axes);
  }
  return input;
}

/// Any order of rows is as easy to copy, so the points of a pool's window become neighbours and share a tile.
void gather_pools(const Kernel& kernel, std::vector<int>& rows) {
  for (const Reduction& reduction : kernel.reductions) {
    const AxisSet window = reduction.reduced & set_of(rows);
    if (window == 0 || point_count(kernel.axes, window) > kLargestPool) continue;
    std::stable_partition(rows.begin(), rows.end(), [&](int axis) { return has(window, axis); });
    return;
  }
}

/// Elements per copy along `axes`. A copy is whole or absent, so it must divide them.
int copy_run(const Kernel& kernel, const Access& access, const std::vector<int>& axes) {
  const int run = aligned_run(kernel, access, {.axes = axes, .tiling = {}}, kVectorBytes);
  return static_cast<int>(std::gcd(kernel.extent_of(axes).divisor(), std::int64_t{run}));
}

/// Returns the elements per copy.
int choose_copies(const Kernel& kernel, const std::vector<int>& depth, FactorSchedule& factor) {
  const int along_k = copy_run(kernel, factor.access, depth);
  factor.k_major = along_k > 1 || factor.rows.empty() || factor.access.offset.stride(factor.rows[0]) != 1;
  return factor.k_major ? along_k : copy_run(kernel, factor.access, factor.rows);
}

/// A tile of rows that starts between two copies would misalign them.
void fit_copies(const FactorSchedule& factor, const Schedule& schedule, Side side, int& run) {
  for (const Dimension& dim : schedule.dims) {
    if (factor.k_major || dim.side != side || dim.tiling.blocks == 1) continue;
    run = static_cast<int>(std::gcd(dim.unit.divisor() * dim.tiling.block_extent(), std::int64_t{run}));
  }
}

double step_microseconds(const Product& product, const Schedule& schedule, bool has_taps, const Target& target) {
  const Timings& gpu = timings_of(target);
  const auto& fitted = gpu.portable;
  const ProductSchedule& tile = *schedule.product();
  const auto& loop = std::get<PortableLoop>(tile.loop);
  const double slices = loop.step_bytes / 32.0;
  const double area = tile.rows * tile.columns;
  const double tensor_cycles =
      area / fitted.values_per_tensor_cycle * (product.is(MatmulMode::split) ? fitted.split_factor : 1);
  const double arithmetic = product.is(MatmulMode::fma) ? area / fitted.values_per_fma_cycle : tensor_cycles;
  const int fragment_rows = tile.rows * (schedule.threads / 32 / loop.warp_rows) + tile.columns * loop.warp_rows;
  const double line = loop.step_bytes / static_cast<double>(product.element_bytes());
  const double copies =
      (tile.rows * line / loop.runs[0] + tile.columns * line / loop.runs[1]) * (has_taps ? fitted.window_factor : 1);
  const bool copies_two_bytes = std::ranges::min(loop.runs) * product.element_bytes() < 4;
  const bool shares_sm = schedule.blocks_per_sm > 1 && schedule.blocks > target.sm_count;
  const double latency =
      (fitted.step_cycles + (copies_two_bytes ? fitted.two_byte_step_cycles : 0)) / (shares_sm ? 2 : 1);
  return (slices * (arithmetic + fitted.cycles_per_fragment_row * fragment_rows) + copies / fitted.copies_per_cycle +
          latency) *
         (has_taps ? fitted.convolution_factor : 1) / gpu.cycles_per_us;
}

/// Splitting takes registers, and so do the addresses of short copies. Neither leaves room for a deep step, or for a
/// tile that fills them.
bool has_spare_registers(const Product& product, const PortableLoop& loop) {
  return std::ranges::min(loop.runs) * product.element_bytes() == kVectorBytes && !product.is(MatmulMode::split);
}

void offer_portable(ProductSearch& search, Schedule schedule, const StageCost& stages, const PortableTile& shape,
                    int step_bytes) {
  const Target& target = search.options.target;
  const Product& product = search.kernel.product.value();
  ProductSchedule& tile = *schedule.product();
  auto& loop = std::get<PortableLoop>(tile.loop);
  fit_copies(tile.a, schedule, Side::row, loop.runs[0]);
  fit_copies(tile.b, schedule, Side::column, loop.runs[1]);
  const bool is_deep = step_bytes == kLineBytes;
  if ((shape.fills_registers() || is_deep) && !has_spare_registers(product, loop)) return;
  loop.step_bytes = step_bytes;

  const int stage_bytes = (tile.rows + tile.columns) * step_bytes;
  const int scratch_bytes = place_scratch(search.kernel, schedule, 0);
  // Blocks that share an SM take turns at the tensor cores, which is worth more than a fourth stage.
  const int least_bytes = std::max(3 * stage_bytes, tile.staged_bytes) + scratch_bytes;
  schedule.blocks_per_sm = std::clamp(blocks_that_fit(target, least_bytes), 1, kMostResidentThreads / shape.threads);
  const int free_bytes = shared_bytes_each(target, schedule.blocks_per_sm) - scratch_bytes;
  tile.stages = std::min(free_bytes / stage_bytes, 4);
  if (tile.stages < (is_deep ? 3 : 2) || tile.staged_bytes > free_bytes) return;
  schedule.threads = shape.threads;
  schedule.shared_bytes =
      place_scratch(search.kernel, schedule, std::max(tile.stages * stage_bytes, tile.staged_bytes));

  const std::int64_t steps = ceil_div(tile.depth_extent.at_capacity() * product.element_bytes(), step_bytes);
  const bool has_taps = spans(product.a.offset, tile.depth, search.kernel.axes).size() > 1;
  const auto price = [&](const Kernel& /*sample*/, const Schedule& launched) {
    return search.tile_time(launched, stages, search.gpu.portable.epilogue, steps,
                            step_microseconds(product, launched, has_taps, target));
  };
  const Words words = {{Key::warps, {shape.threads / 32}},
                       {Key::depth, {step_bytes / product.element_bytes()}},
                       tile.swapped ? Key::swapped : Key::direct};
  search.offer(schedule, words, price, has_taps ? search.wasted_bytes(schedule) : 0);
}

}  // namespace

void search_portable(ProductSearch& search, bool swapped) {
  const Kernel& kernel = search.kernel;
  ProductSchedule product = sides_of(kernel, masked_input(kernel), swapped);
  for (FactorSchedule* factor : {&product.a, &product.b}) gather_pools(kernel, factor->rows);
  const std::array runs = {choose_copies(kernel, product.depth, product.a),
                           choose_copies(kernel, product.depth, product.b)};
  const Product& operands = kernel.product.value();
  for (const PortableTile& tile : kPortableTiles) {
    const bool mostly_empty = tile.columns > 16 && tile.columns >= 4 * kernel.capacity_of(product.b.rows);
    if (tile.threads > search.options.target.max_threads_per_block || mostly_empty) continue;
    product.rows = tile.rows;
    product.columns = tile.columns;
    const PortableLoop loop = {.warp_rows = tile.warp_rows, .runs = runs};
    if (tile.fills_registers() && (operands.is(MatmulMode::fma) || !has_spare_registers(operands, loop))) continue;
    product.loop = loop;
    search.for_each_epilogue(product, {.threads = tile.threads}, [&](Schedule& schedule, const StageCost& stages) {
      for (const int step_bytes : {kLineBytes, kLineBytes / 2})
        offer_portable(search, schedule, stages, tile, step_bytes);
    });
  }
}

}  // namespace fusechain::plan
