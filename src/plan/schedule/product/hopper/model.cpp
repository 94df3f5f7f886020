#include "plan/schedule/product/hopper/model.hpp"

#include <algorithm>
#include <cmath>

#include "plan/kernel/arithmetic.hpp"

namespace fusechain::plan {
namespace {

constexpr double kRowsPerMicrosecond = 780;      // that TMA fetches for one SM
constexpr double kSplitStepMicroseconds = 0.42;  // of splitting A, however narrow the tile
constexpr double kShortRingSlowness = 1.05;      // with fewer than four stages
// What some rows cost, in plain ones.
constexpr double kMissingRow = 3;
constexpr double kStraddlingRow = 1.5;
constexpr double kUnfoldedRow = 1.75;

double row_weight(const FactorSchedule& factor) {
  if (factor.im2col) return kUnfoldedRow;
  if (!factor.k_major || factor.repacked || factor.rows.empty()) return 1;
  const std::int64_t pitch = factor.access.offset.stride(factor.rows[0]) * size_of(factor.access.array.dtype);
  return pitch % kLineBytes == 0 ? 1 : kStraddlingRow;
}

/// The rows of one operand that a block fetches in a step. A single wave waits for the tile that reaches past the end.
double fetched_rows(const Kernel& kernel, const Schedule& schedule, Side side, bool is_one_wave) {
  const ProductSchedule& product = schedule.product.value();
  const FactorSchedule& factor = side == Side::row ? product.a : product.b;
  const std::int64_t rows = side == Side::row ? product.rows : product.columns;
  const std::int64_t own = rows / (side == Side::row ? product.cluster_columns : product.cluster_rows);
  const std::int64_t extent = kernel.extent_of(factor.rows);
  const auto missing = static_cast<double>(std::min(round_up(extent, rows) - extent, own));
  const double felt = is_one_wave ? 1 : 1 / std::sqrt(static_cast<double>(tile_count(schedule, side)));
  return row_weight(factor) * factor.planes * (static_cast<double>(own) + (kMissingRow - 1) * felt * missing);
}

/// The tensor cores, shared memory or TMA, whichever is slowest. Fetching also takes power from multiplying.
double step_microseconds(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  const ProductSchedule& product = schedule.product.value();
  const bool is_split = product.b.planes == 2;
  const double columns = product.columns * product.b.planes;
  const double tensor = 4 * columns * (is_split ? 1.06 : 1) / kTensorCyclesPerMicrosecond;
  const double shared = (1.6 * product.rows + 3 * columns) / kTensorCyclesPerMicrosecond;
  const double multiplying = is_split ? overlapped({tensor, kSplitStepMicroseconds}) : std::max(tensor, shared);

  const bool is_one_wave = product_over(schedule, kAllAxes, &Tiling::blocks) <= target.sm_count;
  const double fetching = (fetched_rows(kernel, schedule, Side::row, is_one_wave) +
                           fetched_rows(kernel, schedule, Side::column, is_one_wave)) /
                          kRowsPerMicrosecond;
  const double step = multiplying + 0.12 * fetching + std::max(0.0, fetching - tensor) / 2;
  return product.stages < 4 ? kShortRingSlowness * step : step;
}

}  // namespace

LoopCost hopper_loop_cost(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  const std::int64_t steps =
      ceil_div(schedule.product.value().depth_extent * kernel.product.value().element_bytes(), kLineBytes);
  return {ring_microseconds(schedule, steps, step_microseconds(kernel, schedule, target))};
}

}  // namespace fusechain::plan
