#include "plan/schedule/product/patch/model.hpp"

#include <algorithm>

namespace fusechain::plan {
namespace {

Work multiplying(const ProductSchedule& product, const PatchLoop& loop, double chunks, const Timings& gpu) {
  const Patch& patch = loop.patch;
  const int parts = product.rows / 128;
  const double width = product.phase_columns();
  const double instructions = chunks * static_cast<double>(2 * cell_pairs(patch) * parts * product.b.planes);
  const double steps = loop.keeps_weights ? 0 : chunks * static_cast<double>(step_count(patch));

  // An instruction reads 16 lines of pixels, and one for every four of its columns.
  const double lines = (instructions * (16 + width / 4) + steps * width * product.b.planes) / gpu.cycles_per_us;
  // See kBatch in templates/fusechain/sources/product/patch/multiplier.cuh.
  const bool has_room =
      parts * (product.columns + (product.b.planes - 1) * width) <= (loop.queued_tiles > 0 ? 64 : 256);
  const double batches = instructions / 2 / (has_room && parts * product.b.planes > 1 ? 4 : 2);
  const double drains = chunks * static_cast<double>(patch.windows.phases.size()) * gpu.patch.drain_cycles;
  return {overlapped({instructions * width / 2 / gpu.tensor_cycles_per_us, lines,
                      batches * gpu.patch.batch_cycles / gpu.cycles_per_us,
                      steps * gpu.patch.refill_us / std::max(product.stages - 1, 1)}) +
              drains / gpu.cycles_per_us,
          lines};
}

Work finishing(const Schedule& schedule, const StageCost& stages, const Timings& gpu) {
  const auto& fitted = gpu.patch;
  const auto& weights = schedule.product()->queued_tiles() > 0 ? fitted.beside_product : fitted.after_product;
  const double merging =
      (schedule.across != 0 ? weights.exchange : fitted.local_merge_weight) * stages.merge_microseconds;
  return {fitted.stages_start_us + weights.issue * stages.issue_microseconds +
              weights.transfer * stages.transfer_microseconds + fitted.lines_weight * stages.staged_microseconds +
              merging,
          stages.staged_microseconds + fitted.lines_weight * stages.transfer_microseconds};
}

}  // namespace

Work gathering(const ProductSchedule& product, const GatheringLoop& loop, double chunks, int element_bytes,
               const Timings& gpu) {
  const Patch& patch = loop.patch;
  const auto cells = static_cast<double>(patch.pixels() * patch.cells);
  const auto channels = static_cast<double>(std::min<std::int64_t>(kCellBytes / element_bytes, patch.windows.channels));
  const int run = patch.pixel_run * patch.channel_run;
  // A segment is contiguous in global memory: a pixel's channels, or one channel of a line of pixels.
  const auto segment_bytes = static_cast<double>(patch.windows.channel_stride == 1
                                                     ? patch.cells * kCellBytes
                                                     : patch.axes[patch.pixel_axes[0]].at_capacity() * element_bytes);
  const double segments = cells * channels * element_bytes / segment_bytes;
  const double cycles = cells * (gpu.patch.load_cycles * channels / run / 32 + product.b.planes / 8.0) +
                        2 * segments * (1 + segment_bytes / kLineBytes);
  const double lines = chunks * cycles / gpu.cycles_per_us;

  const int warps = loop.gathering_warps() / patch.teams;
  const double rounds = static_cast<double>(gathering_rounds(patch, element_bytes, warps)) / patch.teams;
  return {chunks * rounds * (product.b.planes == 2 ? gpu.patch.split_round_us : gpu.patch.round_us) + lines / 2, lines};
}

double patch_tile_microseconds(const ProductSearch& search, const Schedule& schedule, const StageCost& stages) {
  const Timings& gpu = search.gpu;
  const ProductSchedule& product = *schedule.product();
  const auto& loop = std::get<PatchLoop>(product.loop);
  const auto chunks = static_cast<double>(chunk_count(search.kernel, loop.patch));
  const Work multiply = multiplying(product, loop, chunks, gpu);
  const Work gather = gathering(product, loop, chunks, search.kernel.product.value().element_bytes(), gpu);
  const Work finish = finishing(schedule, stages, gpu);
  const double staged_lines = search.staging_microseconds(product);
  const double staging = gpu.patch.staging_weight * staged_lines;
  const int stage_bytes = product.weight_stage_bytes();
  // Stages that take the tile in one chunk are done with its shared memory at once.
  const bool occupies = chunk_elements(schedule) * kConsumerThreads < product.rows * product.columns;

  if (loop.queued_tiles > 0) {
    // With every role busy at once, weights that are not shared within a cluster hold up the gatherers' loads.
    const double weight_bytes =
        loop.keeps_weights ? 0 : chunks * static_cast<double>(step_count(loop.patch) * stage_bytes);
    return overlapped(
        {multiply.microseconds + staging, gather.microseconds,
         weight_bytes / schedule.cluster_size / gpu.l2_bytes_per_us,
         finish.microseconds + (occupies && loop.queued_tiles == 1 ? staging : 0),
         multiply.line_microseconds + gather.line_microseconds + staged_lines + finish.line_microseconds});
  }
  // The ring of patches fills during the stages. The rest are gathered while the multipliers wait for them.
  const double late = std::max(1 - loop.patch.copies / chunks, 0.0);
  const double product_time =
      overlapped({multiply.microseconds, late > 0 ? late * gather.microseconds + multiply.microseconds / chunks : 0,
                  multiply.line_microseconds + gather.line_microseconds * (1 - 1 / chunks)});
  const bool restarts = occupies && loop.staging_offset < stage_bytes;
  return overlapped(
      {product_time + staging + finish.microseconds + (restarts ? gpu.patch.restart_us : 0), gather.microseconds});
}

}  // namespace fusechain::plan
