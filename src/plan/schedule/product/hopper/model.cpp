#include "plan/schedule/product/hopper/hopper.hpp"

#include <algorithm>
#include <cmath>

#include "plan/kernel/formulas.hpp"

namespace fusechain::plan {
namespace {

double row_weight(const FactorSchedule& factor, const Timings& gpu) {
  if (factor.boxes->im2col) return gpu.hopper.unfolded_row;
  if (!factor.k_major || factor.repacked || factor.rows.empty()) return 1;
  const std::int64_t pitch = factor.access.offset.stride(factor.rows[0]).divisor() * size_of(factor.access.array.dtype);
  return pitch % kLineBytes == 0 ? 1 : gpu.hopper.straddling_row;
}

/// The rows of one operand that a block fetches in a step. A single wave waits for the tile that reaches past the end.
double fetched_rows(const Kernel& kernel, const Schedule& schedule, Side side, bool is_one_wave, const Timings& gpu) {
  const ProductSchedule& product = *schedule.product();
  const FactorSchedule& factor = side == Side::row ? product.a : product.b;
  const std::int64_t rows = side == Side::row ? product.multiplied_rows() : product.columns;
  const std::int64_t own = rows / (side == Side::row ? product.cluster_columns : product.sharers_of_b());
  const std::int64_t extent = kernel.capacity_of(factor.rows);
  const auto missing = static_cast<double>(std::min(round_up(extent, rows) - extent, own));
  const double felt = is_one_wave ? 1 : 1 / std::sqrt(static_cast<double>(ceil_div(extent, rows)));
  return row_weight(factor, gpu) * factor.planes * factor.siblings * (side == Side::column ? product.a.lines_of_b : 1) *
         (static_cast<double>(own) + (gpu.hopper.missing_row - 1) * felt * missing);
}

/// Each scheduler has two warps, whose threads have 32 terms of each line.
double prologue_cycles(const Kernel& kernel, const ProductSchedule& product, const Timings& gpu) {
  const std::optional<Prologue>& prologue = kernel.product.value().prologue;
  if (!prologue) return 0;
  const ValueId computed = prologue->codes ? prologue->codes->code : prologue->result;
  const int instructions = instructions_for_each(prologue->values, {computed}, kernel.product.value().depth);
  return 2 * 32 * product.a.lines_of_b *
         (gpu.hopper.prologue_term_cycles + gpu.hopper.prologue_instruction_cycles * instructions);
}

}  // namespace

// The tensor cores, shared memory or TMA, whichever is slowest.
double hopper_step_microseconds(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  const Timings& gpu = timings_of(target);
  const auto& fitted = gpu.hopper;
  const ProductSchedule& product = *schedule.product();
  const bool is_split = product.b.planes == 2;
  const double columns = product.columns * product.b.planes * product.b.siblings * product.a.lines_of_b;
  const double tensor = 4 * columns * (is_split ? fitted.split_factor : 1) / gpu.tensor_cycles_per_us;
  const double shared =
      (fitted.cycles_per_row * product.multiplied_rows() * product.a.siblings + fitted.cycles_per_column * columns) /
      gpu.tensor_cycles_per_us;
  const double preparing = is_split ? fitted.split_step_us : prologue_cycles(kernel, product, gpu) / gpu.cycles_per_us;
  const double multiplying = preparing > 0 ? overlapped({tensor, preparing}) : std::max(tensor, shared);

  const bool has_one_wave = is_one_wave(schedule, target);
  const double fetching = (fetched_rows(kernel, schedule, Side::row, has_one_wave, gpu) +
                           fetched_rows(kernel, schedule, Side::column, has_one_wave, gpu)) /
                          fitted.rows_per_us;
  const double step = fitted.step_us + fitted.multiply_share * multiplying + fitted.fetch_share * fetching +
                      fitted.excess_fetch_share * std::max(0.0, fetching - tensor);
  return step * (product.stages < 4 ? fitted.short_ring_factor : 1) *
         (schedule.cluster_size > product.parts ? fitted.cluster_factor : 1);
}

}  // namespace fusechain::plan
