#include "plan/patch_model.hpp"

#include <algorithm>
#include <cmath>

#include "plan/arithmetic.hpp"
#include "plan/patch.hpp"

namespace fusechain::plan {
namespace {

constexpr double kDrainCycles = 40;                // from a step's last instruction to the next step's first
constexpr double kGatherRoundMicroseconds = 0.6;   // its instructions, and a trip to L2
constexpr double kSplitRoundMicroseconds = 1.0;    // the same with splitting
constexpr double kStagesStartMicroseconds = 0.15;  // finding the tile and loading its parameters

/// The wgmma instructions of both warpgroups for one patch.
double instruction_count(const ProductSchedule& product, const Patch& patch) {
  std::int64_t count = 0;
  for (const Phase& phase : patch.windows.phases) count += ceil_div(phase.taps() * patch.cells, 2);
  return static_cast<double>(count * product.b.planes * (product.rows / 64));  // NOLINT(bugprone-integer-division)
}

/// The cycles that L1 and shared memory, which are one unit, spend on gathering a cell.
double cell_cycles(const ProductSchedule& product, const Patch& patch, int element_bytes) {
  const std::int64_t channels = std::min<std::int64_t>(kCellBytes / element_bytes, patch.windows.channels);
  const double loads = static_cast<double>(channels) / patch.channel_run;
  return loads / 32 * (patch.channel_run > 1 ? 4 : 1.5) + product.b.planes / 8.0;
}

/// How often the gatherers fill their 32 registers for one patch.
double round_count(const ProductSchedule& product, const Patch& patch, int element_bytes) {
  const int registers_per_cell = patch.pixel_run * patch.channel_run * element_bytes < 4 ? 8 : 4;
  const int registers = 32 * (product.keeps_weights ? 128 : 96);
  return static_cast<double>(ceil_div(patch.pixels() * patch.cells * registers_per_cell, registers));
}

}  // namespace

LoopCost patch_loop_cost(const Kernel& kernel, const Schedule& schedule) {
  const ProductSchedule& product = schedule.product.value();
  const Patch& patch = product.patch.value();
  const int element_bytes = kernel.product.value().element_bytes();
  const auto chunks = static_cast<double>(chunk_count(kernel, patch));
  const double steps = chunks * static_cast<double>(step_count(patch));
  const double cells = chunks * static_cast<double>(patch.pixels() * patch.cells);
  const double instructions = chunks * instruction_count(product, patch);
  const double width = product.phase_columns();
  const double weight_lines = product.keeps_weights ? 0 : steps * width * product.b.planes;

  // Shared memory moves a line a cycle: 16 for an instruction's pixels, and one for every four of its columns.
  const double tensor = instructions * width / 2;
  const double shared =
      instructions * (16 + width / 4) + weight_lines + cells * cell_cycles(product, patch, element_bytes);
  const double drains = kDrainCycles * (steps + 2 * chunks * static_cast<double>(patch.windows.phases.size()));
  const double fetched = weight_lines * kLineBytes / schedule.cluster_size + cells * kCellBytes;
  const double multiplying = overlapped(
      {(std::max(tensor, shared) + drains) / kTensorCyclesPerMicrosecond, fetched / kL2BytesPerMicrosecondPerSm});

  // A stage is refilled only once it has been multiplied, and one under the staged tile only after the stages.
  const double refilling = product.keeps_weights ? 0 : steps * kMemoryLatencyMicroseconds / (product.stages - 1);
  const bool restarts = product.staging_offset < width * product.b.planes * kLineBytes;
  const double round = product.b.planes == 2 ? kSplitRoundMicroseconds : kGatherRoundMicroseconds;
  return {.multiply_microseconds = std::max(multiplying, refilling) + (restarts ? kMemoryLatencyMicroseconds : 0),
          .gather_microseconds = chunks * round_count(product, patch, element_bytes) * round};
}

double patch_tile_microseconds(const ProductSchedule& product, const StageCost& stages, const LoopCost& loop,
                               double staging) {
  const double finishing = kStagesStartMicroseconds + stages.merge_microseconds +
                           overlapped({1.2 * stages.issue_microseconds, stages.transfer_microseconds});
  const double multiplying = loop.multiply_microseconds + staging;
  if (product.queued_tiles == 0) return overlapped({multiplying + finishing, loop.gather_microseconds});
  const double idle = product.queued_tiles == 1 ? staging / 2 : 0;
  return overlapped({multiplying, finishing + idle, loop.gather_microseconds});
}

}  // namespace fusechain::plan
