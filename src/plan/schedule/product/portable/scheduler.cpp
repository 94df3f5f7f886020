// The candidates of templates/fusechain/sources/product/portable/loop.cuh.
#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {
namespace {

constexpr int kPortableLineBytes = 64;
constexpr int kLargestPool = 64;

struct PortableTile {
  int rows;
  int columns;
  int threads;
  int warp_rows;
};
constexpr std::array kPortableTiles = {PortableTile{128, 128, 256, 2}, PortableTile{128, 64, 256, 4},
                                       PortableTile{64, 64, 128, 2}, PortableTile{64, 16, 128, 4}};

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

int factor_tile_bytes(const FactorSchedule& factor, int rows) {
  return factor.k_major ? rows * (kPortableLineBytes + 16) : (rows + 8) * kPortableLineBytes;
}

double portable_step_microseconds(const Product& product, const ProductSchedule& tile, const Timings& gpu) {
  const auto& fitted = gpu.portable;
  const auto [a_run, b_run] = std::get<PortableLoop>(tile.loop).runs;
  const double area = tile.rows * tile.columns;
  const double tensor_cycles =
      area / fitted.values_per_tensor_cycle * (product.is(MatmulMode::split) ? fitted.split_factor : 1);
  const double arithmetic = product.is(MatmulMode::fma) ? area / fitted.values_per_fma_cycle : tensor_cycles;
  const double line = kPortableLineBytes / static_cast<double>(product.element_bytes());
  const double copies = tile.rows * line / a_run + tile.columns * line / b_run;
  return (arithmetic + fitted.cycles_per_row * (tile.rows + tile.columns) + copies / fitted.copies_per_cycle) /
         gpu.cycles_per_us;
}

void offer_portable(ProductSearch& search, Schedule& schedule, const StageCost& stages, int threads) {
  const Target& target = search.options.target;
  const Product& product = search.kernel.product.value();
  ProductSchedule& tile = *schedule.product();
  auto& [a_run, b_run] = std::get<PortableLoop>(tile.loop).runs;
  fit_copies(tile.a, schedule, Side::row, a_run);
  fit_copies(tile.b, schedule, Side::column, b_run);
  const int stage_bytes = factor_tile_bytes(tile.a, tile.rows) + factor_tile_bytes(tile.b, tile.columns);
  const int free_bytes = target.shared_bytes_per_block - place_scratch(search.kernel, schedule, 0);
  tile.stages = std::min(free_bytes / stage_bytes, 4);
  if (tile.stages < 2 || tile.staged_bytes > free_bytes) return;
  schedule.threads = threads;
  schedule.shared_bytes =
      place_scratch(search.kernel, schedule, std::max(tile.stages * stage_bytes, tile.staged_bytes));
  schedule.blocks_per_sm = std::min(blocks_that_fit(target, schedule.shared_bytes), 256 / threads);
  const std::int64_t steps = ceil_div(tile.depth_extent.at_capacity() * product.element_bytes(), kPortableLineBytes);
  const bool has_taps = spans(product.a.offset, tile.depth, search.kernel.axes).size() > 1;
  const double step =
      portable_step_microseconds(product, tile, search.gpu) * (has_taps ? search.gpu.portable.window_factor : 1);
  const auto price = [&](const Kernel& /*sample*/, const Schedule& launched) {
    return search.tile_time(launched, stages, steps, step);
  };
  search.offer(schedule, {tile.swapped ? Key::swapped : Key::direct}, price,
               has_taps ? search.wasted_bytes(schedule) : 0);
}

}  // namespace

void search_portable(ProductSearch& search, bool swapped) {
  const Kernel& kernel = search.kernel;
  ProductSchedule product = sides_of(kernel, masked_input(kernel), swapped);
  for (FactorSchedule* factor : {&product.a, &product.b}) gather_pools(kernel, factor->rows);
  const std::array runs = {choose_copies(kernel, product.depth, product.a),
                           choose_copies(kernel, product.depth, product.b)};
  for (const PortableTile& tile : kPortableTiles) {
    const bool mostly_empty = tile.columns > 16 && tile.columns >= 4 * kernel.capacity_of(product.b.rows);
    if (tile.threads > search.options.target.max_threads_per_block || mostly_empty) continue;
    product.rows = tile.rows;
    product.columns = tile.columns;
    product.loop = PortableLoop{tile.warp_rows, runs};
    search.for_each_epilogue(product, {.threads = tile.threads}, [&](Schedule& schedule, const StageCost& stages) {
      offer_portable(search, schedule, stages, tile.threads);
    });
  }
}

}  // namespace fusechain::plan
