#include "plan/schedule/product/patch/model.hpp"

#include <algorithm>

#include "plan/kernel/arithmetic.hpp"
#include "plan/schedule/product/patch/patch.hpp"
#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {
namespace {

constexpr double kBatchCycles = 137;  // from one batch of a warpgroup's instructions to the next
constexpr double kDrainCycles = 110;  // at the end of each phase
constexpr double kRefillMicroseconds = 0.19;
constexpr double kRestartMicroseconds = 0.5;  // of a ring that waited for the stages
constexpr double kRoundMicroseconds = 0.61;   // of the gatherers: their instructions, and a trip to L2
constexpr double kSplitRoundMicroseconds = 0.95;
constexpr double kStagesStartMicroseconds = 0.2;
constexpr double kStagingWeight = 2.75;  // of a staged tile's lines, for the barriers around them

/// One role's part in a tile. L1 and shared memory are one unit, which moves a line a cycle for all roles together and
/// limits most convolutions.
struct Work {
  double microseconds;  ///< with the SM to itself
  double line_microseconds;
};

Work multiplying(const ProductSchedule& product, const Patch& patch, double chunks) {
  const int parts = product.rows / 128;
  const double width = product.phase_columns();
  std::int64_t per_warpgroup = 0;
  for (const Phase& phase : patch.windows.phases) per_warpgroup += ceil_div(phase.taps() * patch.cells, 2);
  const double instructions = chunks * static_cast<double>(2 * per_warpgroup * parts * product.b.planes);
  const double steps = product.keeps_weights ? 0 : chunks * static_cast<double>(step_count(patch));

  // An instruction reads 16 lines of pixels, and one for every four of its columns.
  const double lines = (instructions * (16 + width / 4) + steps * width * product.b.planes) / kCyclesPerMicrosecond;
  // See kBatch in templates/fusechain/sources/product/patch/multiplier.cuh.
  const bool has_room =
      parts * (product.columns + (product.b.planes - 1) * width) <= (product.queued_tiles > 0 ? 64 : 256);
  const double batches = instructions / 2 / (has_room && parts * product.b.planes > 1 ? 4 : 2);
  const double drains = chunks * static_cast<double>(patch.windows.phases.size()) * kDrainCycles;
  return {overlapped({instructions * width / 2 / kTensorCyclesPerMicrosecond, lines,
                      batches * kBatchCycles / kCyclesPerMicrosecond,
                      steps * kRefillMicroseconds / std::max(product.stages - 1, 1)}) +
              drains / kCyclesPerMicrosecond,
          lines};
}

Work gathering(const ProductSchedule& product, const Patch& patch, double chunks, int element_bytes) {
  const auto cells = static_cast<double>(patch.pixels() * patch.cells);
  const auto channels = static_cast<double>(std::min<std::int64_t>(kCellBytes / element_bytes, patch.windows.channels));
  const int run = patch.pixel_run * patch.channel_run;
  // A segment is contiguous in global memory: a pixel's channels, or one channel of a line of pixels.
  const auto segment_bytes = static_cast<double>(
      patch.windows.channel_stride == 1 ? patch.cells * kCellBytes : patch.axes[patch.pixel_axes[0]] * element_bytes);
  const double segments = cells * channels * element_bytes / segment_bytes;
  const double cycles =
      cells * (1.35 * channels / run / 32 + product.b.planes / 8.0) + 2 * segments * (1 + segment_bytes / kLineBytes);
  const double lines = chunks * cycles / kCyclesPerMicrosecond;

  // A round fills each gatherer's 32 registers.
  const std::int64_t registers = patch.pixels() * patch.cells * (run * element_bytes < 4 ? 8 : 4);
  const auto rounds = static_cast<double>(ceil_div(registers, product.keeps_weights ? 32 * 128 : 32 * 96));
  return {chunks * rounds * (product.b.planes == 2 ? kSplitRoundMicroseconds : kRoundMicroseconds) + lines / 2, lines};
}

/// What the stages' costs count for. Beside a product they share the schedulers, but have time for their stores to
/// drain.
struct StageWeights {
  double issue;
  double transfer;
  double exchange;
};
constexpr StageWeights kBesideProduct = {.issue = 1.07, .transfer = 0, .exchange = 0.9};
constexpr StageWeights kAfterProduct = {.issue = 0.48, .transfer = 0.48, .exchange = 0.67};
constexpr double kLocalMergeWeight = 1.6;
constexpr double kLinesWeight = 0.6;  // of the stages' reads of the tile, and of their accesses in L1

Work finishing(const Schedule& schedule, const StageCost& stages) {
  const StageWeights& weights = schedule.product.value().queued_tiles > 0 ? kBesideProduct : kAfterProduct;
  const double merging = (schedule.across != 0 ? weights.exchange : kLocalMergeWeight) * stages.merge_microseconds;
  return {kStagesStartMicroseconds + weights.issue * stages.issue_microseconds +
              weights.transfer * stages.transfer_microseconds + kLinesWeight * stages.staged_microseconds + merging,
          stages.staged_microseconds + kLinesWeight * stages.transfer_microseconds};
}

}  // namespace

double patch_tile_microseconds(const Kernel& kernel, const Schedule& schedule, const StageCost& stages) {
  const ProductSchedule& product = schedule.product.value();
  const Patch& patch = product.patch.value();
  const auto chunks = static_cast<double>(chunk_count(kernel, patch));
  const Work multiply = multiplying(product, patch, chunks);
  const Work gather = gathering(product, patch, chunks, kernel.product.value().element_bytes());
  const Work finish = finishing(schedule, stages);
  const double staged_lines = staging_microseconds(product);
  const double staging = kStagingWeight * staged_lines;
  const int stage_bytes = product.phase_columns() * product.b.planes * kLineBytes;
  // Stages that take the tile in one chunk are done with its shared memory at once.
  const bool occupies = chunk_elements(schedule) * kConsumerThreads < product.rows * product.columns;

  if (product.queued_tiles > 0) {
    // With every role busy at once, weights that are not shared within a cluster hold up the gatherers' loads.
    const double weight_bytes =
        product.keeps_weights ? 0 : chunks * static_cast<double>(step_count(patch) * stage_bytes);
    return overlapped(
        {multiply.microseconds + staging, gather.microseconds,
         weight_bytes / schedule.cluster_size / kL2BytesPerMicrosecondPerSm,
         finish.microseconds + (occupies && product.queued_tiles == 1 ? staging : 0),
         multiply.line_microseconds + gather.line_microseconds + staged_lines + finish.line_microseconds});
  }
  // The ring of patches fills during the stages. The rest are gathered while the multipliers wait for them.
  const double late = std::max(1 - patch.copies / chunks, 0.0);
  const double loop =
      overlapped({multiply.microseconds, late > 0 ? late * gather.microseconds + multiply.microseconds / chunks : 0,
                  multiply.line_microseconds + gather.line_microseconds * (1 - 1 / chunks)});
  const bool restarts = occupies && product.staging_offset < stage_bytes;
  return overlapped(
      {loop + staging + finish.microseconds + (restarts ? kRestartMicroseconds : 0), gather.microseconds});
}

}  // namespace fusechain::plan
