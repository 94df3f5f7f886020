// The candidates of templates/fusechain/sources/product/planar/loop.cuh.
#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "plan/schedule/product/patch/search.hpp"
#include "plan/schedule/product/planar/model.hpp"

namespace fusechain::plan {
namespace {

/// Of the tile's columns, for a warpgroup.
constexpr int kFilters = 64;
/// The pixels of an instruction. With fewer, it would spend its time reading the filters.
constexpr int kLeastRun = 32;
constexpr int kLongestRun = 256;
constexpr std::array kFilterBits = {
    ThreadBit{Side::row, 2},    ThreadBit{Side::row, 4},     ThreadBit{Side::column, 1},  ThreadBit{Side::column, 2},
    ThreadBit{Side::column, 4}, ThreadBit{Side::column, 16}, ThreadBit{Side::column, 32}, ThreadBit{Side::column, 64}};
/// What the stages may need of the 200 registers that each thread has, and how many of those may be sums.
constexpr int kCrewRegisters = 192;
constexpr int kMostSums = 136;
/// Of the weights' ring: the stages that a further patch must leave, and the fewest that will do.
constexpr int kAmpleStages = 6;
constexpr int kLeastStages = 3;

/// Those of up to `rows` rows. Beside powers of two, a line may be a whole line of the output, with or without the
/// further pixels that its windows reach.
PatchSearch::Patches planar_boxes(const PatchSearch& patches, int rows) {
  PatchSearch::Patches best;
  if (rows < kLeastRun) return best;
  patches.find_boxes(best, {}, power_of_two_below(rows), true);
  for (const std::int64_t line : whole_lines(patches.kernel, patches.windows)) {
    if (line <= std::min(rows, kLongestRun) && !best.contains(line))
      patches.find_boxes(best, {line}, power_of_two_below(rows / line), true);
  }
  return best;
}

/// Crews that share their patches are a whole tile apart, so those must all be there at once.
std::int64_t least_patches(const Kernel& kernel, const ProductSchedule& product) {
  return product.crew_columns() > 1 ? chunk_count(kernel, *product.patch()) + 1 : 2;
}

/// A patch that is too small to fill the gatherers' registers would have them wait for memory with little in flight.
/// Each team needs places of its own in the ring, since crews do not free them in order.
void form_teams(const PatchSearch& patches, ProductSchedule& product) {
  Patch& patch = product.gathering_loop()->patch;
  const int warps = product.gathering_loop()->gathering_warps();
  for (int teams = warps; teams > 1 && patch.teams == 1; --teams) {
    const int copies = patch.copies / teams * teams;
    if (warps % teams != 0 || copies < std::max<std::int64_t>(2 * teams, least_patches(patches.kernel, product)))
      continue;
    if (gathering_rounds(patch, patches.element_bytes, warps / teams) > 1) continue;
    patch.teams = teams;
    patch.copies = copies;
  }
}

/// Keeps the weights if they fit, and then takes as many patches as do.
bool place_rings(const PatchSearch& patches, Schedule& schedule) {
  auto& loop = std::get<PlanarLoop>(schedule.product()->loop);
  const std::int64_t least = least_patches(patches.kernel, *schedule.product());
  const std::optional<int> kept = patches.kept_stages(schedule);
  for (int copies = kMostPatches; kept && copies >= least; --copies) {
    loop.keeps_weights = patches.place(schedule, copies, *kept, *kept);
    if (loop.keeps_weights) return true;
  }
  for (int copies = kMostPatches; copies >= least; --copies) {
    if (patches.place(schedule, copies, kMostWeightStages, copies > least ? kAmpleStages : kLeastStages)) return true;
  }
  return false;
}

void offer_planar(const PatchSearch& patches, Schedule& schedule, const StageCost& stages) {
  ProductSearch& search = patches.search;
  auto& loop = std::get<PlanarLoop>(schedule.product()->loop);
  schedule.threads = kWarpgroupLoopThreads;
  const double waste = search.gpu.planar.unjoined_share * search.wasted_bytes(schedule);
  const std::int64_t most_columns = std::min<std::int64_t>(tile_count(schedule, Side::column), loop.crews);
  for (loop.crew_columns = 1; loop.crew_columns <= most_columns; ++loop.crew_columns) {
    patches.for_each_chunk_size(schedule, may_pair_taps(search.kernel, loop.patch) ? 1 : 2, [&](Schedule& candidate) {
      if (!place_rings(patches, candidate)) return false;
      form_teams(patches, *candidate.product());
      Words words = patches.words(*candidate.product()->patch());
      words.push_back({Key::crews, {loop.crews / loop.crew_columns, loop.crew_columns}});
      const auto price = [&](const auto&...) { return planar_tile_time(search, candidate, stages); };
      search.offer(candidate, words, price, waste);
      return true;
    });
  }
}

/// False if the patch does not suit the instructions.
bool try_patch(const PatchSearch& patches, const Patch& patch) {
  ProductSchedule product = patches.sides;
  product.rows = static_cast<int>(point_count(patch.axes, set_of(product.a.rows)));
  int run = neighbouring_rows(patch, product.a.rows);
  if (run > kLongestRun) run /= 2;
  if (run < kLeastRun || run % 8 != 0 || product.rows * patches.held_phases() > 2 * kMostSums) return false;
  for (const int crews : {2, 1}) {
    if (crews == 1 && patches.kernel.capacity_of(product.b.rows) <= kFilters) break;
    const int filters = 2 * kFilters / crews;
    product.b.boxes = Boxes{filters};
    product.columns = filters * patches.phases();
    product.loop = PlanarLoop{{{}, patch}, run, crews};
    const StageBudget budget = {.registers = kCrewRegisters,
                                .accumulator_bits = std::span(kFilterBits).first(kFilterBits.size() + 1 - crews)};
    patches.search.for_each_epilogue(
        product, budget, [&](Schedule& schedule, const StageCost& stages) { offer_planar(patches, schedule, stages); });
  }
  return true;
}

}  // namespace

void search_planar(const PatchSearch& patches) {
  const int most_rows = 2 * kMostSums / patches.held_phases();
  bool has_patch = false;
  for (const int rows : {most_rows, most_rows / 2}) {
    for (const auto& [line, patch] : planar_boxes(patches, rows)) has_patch |= try_patch(patches, patch);
  }
  patches.search.refuse(Key::planar,
                        has_patch ? "its stages do not suit the accumulators' layout, or its patches do not fit"
                                  : fmt::format("no tile has {} pixels that are neighbours in a patch", kLeastRun));
}

}  // namespace fusechain::plan
