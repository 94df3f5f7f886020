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

/// One operand's fetch, in plain rows. The constants were fitted to whole boxes, so what smaller ones save is left out.
double weighted_rows(const Kernel& kernel, const Schedule& schedule, Side side, const Target& target) {
  const ProductSchedule& product = *schedule.product();
  const FactorSchedule& factor = side == Side::row ? product.a : product.b;
  const FetchedRows rows = fetched_rows(kernel, schedule, side, target);
  const std::int64_t extent = rows.extent.at_capacity();
  const auto missing = static_cast<double>(std::min<std::int64_t>(round_up(extent, rows.tile) - extent, rows.own));
  return row_weight(factor, timings_of(target)) * factor.planes * factor.siblings *
         (side == Side::column ? product.a.lines_of_b : 1) * (rows.own + rows.missing_cost * missing);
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

FetchedRows fetched_rows(const Kernel& kernel, const Schedule& schedule, Side side, const Target& target) {
  const ProductSchedule& product = *schedule.product();
  const bool is_a = side == Side::row;
  const int tile = is_a ? product.multiplied_rows() : product.columns;
  const Size extent = kernel.extent_of((is_a ? product.a : product.b).rows);
  // A single wave waits for the tile that reaches past the end.
  const auto tiles = static_cast<double>(is_one_wave(schedule, target) ? 1 : ceil_div(extent.at_capacity(), tile));
  return {.extent = extent,
          .tile = tile,
          .own = tile / (is_a ? product.cluster_columns : product.sharers_of_b()),
          .missing_cost = (timings_of(target).hopper.missing_row - 1) / std::sqrt(tiles)};
}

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

  const double fetching =
      (weighted_rows(kernel, schedule, Side::row, target) + weighted_rows(kernel, schedule, Side::column, target)) /
      fitted.rows_per_us;
  const double step = fitted.step_us + fitted.multiply_share * multiplying + fitted.fetch_share * fetching +
                      fitted.excess_fetch_share * std::max(0.0, fetching - tensor);
  return step * (product.stages < 4 ? fitted.short_ring_factor : 1) *
         (schedule.cluster_size > product.parts ? fitted.cluster_factor : 1);
}

}  // namespace fusechain::plan
