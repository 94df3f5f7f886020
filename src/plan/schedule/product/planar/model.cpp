#include "plan/schedule/product/planar/model.hpp"

#include <algorithm>

#include "plan/schedule/product/patch/model.hpp"

namespace fusechain::plan {
namespace {

/// For one patch of a tile.
double instruction_count(const ProductSchedule& product, const PlanarLoop& loop) {
  const int runs = product.rows / loop.run;
  return static_cast<double>(cell_pairs(loop.patch) * product.b.planes * runs) * 2 / loop.crews;
}

Work multiplying(const ProductSchedule& product, const PlanarLoop& loop, double chunks, const Timings& gpu) {
  const double instructions = chunks * instruction_count(product, loop);
  const double steps = chunks * static_cast<double>(step_count(loop.patch));
  const double refills = loop.keeps_weights ? 0 : steps;
  // An instruction reads 16 lines of weights, and one for every four of its pixels.
  const double read = 16 + loop.run / 4.0;
  // A split product waits for its sums every other step. Within one crew, the other warpgroup fills that gap.
  const double drains = product.b.planes == 2 && loop.crews > 1 ? steps / 2 : 0;
  return {overlapped({instructions * std::max(loop.run / 2.0, read) / gpu.tensor_cycles_per_us,
                      refills * gpu.planar.refill_us / std::max(product.stages - 2, 1)}) +
              (drains + 1) * gpu.planar.drain_cycles / gpu.cycles_per_us,
          (instructions * read + refills * product.phase_columns() * product.b.planes) / gpu.cycles_per_us};
}

}  // namespace

TileTime planar_tile_time(const ProductSearch& search, const Schedule& schedule, const StageCost& stages) {
  const Timings& gpu = search.gpu;
  const auto& fitted = gpu.planar;
  const ProductSchedule& product = *schedule.product();
  const auto& loop = std::get<PlanarLoop>(product.loop);
  const auto chunks = static_cast<double>(chunk_count(search.kernel, loop.patch));
  const Work multiply = multiplying(product, loop, chunks, gpu);
  const Work gather = gathering(product, loop, chunks, search.kernel.product.value().element_bytes(), gpu);
  const Kernel& kernel = search.kernel;
  const auto is_large_load = [&](const Value& value) {
    return value.as<Load>() != nullptr && is_bulk(kernel, value.as<Load>()->access);
  };
  const bool stores_much =
      std::ranges::any_of(kernel.stores, [&](const Store& store) { return is_bulk(kernel, store.access); });
  const bool is_crowded = stages.has_long_functions && stores_much;
  const double issue = stages.issue_microseconds * (is_crowded ? fitted.crowded_factor : 1);
  const double transfer_weight =
      fitted.weights.transfer + (std::ranges::any_of(kernel.values, is_large_load) ? fitted.load_weight : 0);
  const double finish =
      fitted.weights.issue * issue + transfer_weight * (stages.transfer_microseconds + stages.staged_microseconds) +
      (schedule.across != 0 ? fitted.weights.exchange : fitted.local_merge_weight) * stages.merge_microseconds;
  const double gathered_lines = gather.line_microseconds / loop.crew_columns;
  const double lines = multiply.line_microseconds + gathered_lines + stages.staged_microseconds +
                       gpu.patch.lines_weight * stages.transfer_microseconds;
  // Crews in one exchange wait for each other's turns.
  const bool in_step = schedule.across != 0 && loop.crew_columns == 1 && product.band > schedule.blocks;
  const double each =
      overlapped({multiply.microseconds, (multiply.microseconds * (in_step ? 2 : 1) + finish) / loop.crews,
                  fitted.gather_factor * gather.microseconds / loop.crew_columns, fitted.lines_factor * lines,
                  fitted.busy_issue * issue + fitted.busy_gather * gathered_lines +
                      fitted.instruction_cycles * chunks * instruction_count(product, loop) / gpu.cycles_per_us});
  return [=](double tiles) { return each + (finish + gather.microseconds / chunks) / tiles; };
}

}  // namespace fusechain::plan
