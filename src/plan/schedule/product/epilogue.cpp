#include "plan/schedule/product/epilogue.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace fusechain::plan {
namespace {

constexpr int kTileChunkElements = 32;
constexpr int kHeldBytes = 384;  // per thread
constexpr int kMaxChunkElements = 64;

int widest_vector(const Kernel& kernel, const Share& fastest) {
  const Access* principal = principal_access(kernel);
  const int limit = static_cast<int>(std::gcd(fastest.extent, std::int64_t{8}));
  const bool moves_along_it =
      principal != nullptr && is_bulk(kernel, *principal) && (principal->offset.varies() & fastest.dim.set()) != 0;
  if (!moves_along_it) return std::min(limit, 4);
  return aligned_run(kernel, *principal, fastest.dim, limit);
}

/// Gives dimension 0 `first` threads and the others the rest, the reduced ones last, since threads along those have to
/// merge. False if they cannot take them all.
bool spread_threads(const Kernel& kernel, const std::vector<Share>& shares, Schedule& schedule, int threads,
                    int first) {
  std::vector<std::size_t> order(shares.size());
  std::iota(order.begin(), order.end(), 0);
  // Unless a warp still needs the second dimension to reach whole lines.
  const int fixed = first < 8 && shares.size() > 1 ? 2 : 1;
  std::stable_partition(order.begin() + fixed, order.end(),
                        [&](std::size_t d) { return can_step(kernel, shares[d].dim) == kernel.reductions.empty(); });
  for (const std::size_t d : order) {
    Tiling& tiling = schedule.dims[d].tiling;
    const std::int64_t vectors = shares[d].extent / tiling.vector;
    const std::int64_t most = shares[d].whole ? power_of_two_above(vectors) : vectors & -vectors;
    if (d == 0 && first > most) return false;
    tiling.threads = d == 0 ? first : static_cast<int>(std::min<std::int64_t>(threads, most));
    tiling.repeats = static_cast<int>(ceil_div(vectors, tiling.threads));
    tiling.blocks = ceil_div(schedule.dims[d].extent, shares[d].extent);
    threads /= tiling.threads;
  }
  Dimension& last = schedule.dims.back();
  if (last.axes.empty()) last.tiling.threads *= threads;
  return threads == 1 || last.axes.empty();
}

/// Turns repeats of a dimension into turns of a loop, until the chunk is small enough, and returns the turns.
int roll_up(Schedule& schedule, Tiling& tiling, int chunk_limit) {
  int turns = 1;
  for (int factor = 2; factor <= tiling.repeats && chunk_elements(schedule) > chunk_limit;) {
    if (tiling.repeats % factor == 0) {
      tiling.repeats /= factor;
      turns *= factor;
    } else {
      ++factor;
    }
  }
  return turns;
}

/// Each slice would need an exchange of its own, so a kernel with one has no slices.
bool roll_loops(const Kernel& kernel, Schedule& schedule, int chunk_limit) {
  Dimension* stepped = nullptr;
  for (Dimension& dim : schedule.dims) {
    const bool eligible = can_step(kernel, dim) && (kernel.reductions.empty() || is_reduced(kernel, dim));
    if (eligible && (stepped == nullptr || dim.tiling.repeats >= stepped->tiling.repeats)) stepped = &dim;
  }
  const auto slice = [&](int limit) {
    for (auto dim = schedule.dims.rbegin(); dim != schedule.dims.rend() && schedule.across == 0; ++dim) {
      if (&*dim != stepped && !is_reduced(kernel, *dim)) dim->tiling.slices *= roll_up(schedule, dim->tiling, limit);
    }
  };
  // Slices come first where they let the stages keep their values in registers instead of computing them again.
  if (kernel.stage_count() > 1) slice(chunk_limit);
  if (stepped != nullptr) stepped->tiling.steps = roll_up(schedule, stepped->tiling, chunk_limit);
  slice(chunk_limit);
  return chunk_elements(schedule) <= kMaxChunkElements;
}

double total(const StageCost& cost) {
  return cost.issue_microseconds + cost.transfer_microseconds + cost.staged_microseconds + cost.merge_microseconds;
}

/// Large operands of a looped epilogue are all requested at its start, so that none is waited for twice.
void hold_operands(const Kernel& kernel, const StageModel& model, Schedule& schedule, int bytes) {
  const Dimension* stepped = stepped_dimension(schedule);
  if (stepped == nullptr) return;
  const int steps = std::min(stepped->tiling.steps, bytes / std::max(model.chunk_bytes(schedule), 1));
  // Holding part pays only where there is an exchange to wait for.
  if (steps < stepped->tiling.steps && (steps == 0 || schedule.across == 0)) return;
  for (ValueId id = 0; id < std::ssize(kernel.values); ++id) {
    const auto* load = kernel.values[id].as<Load>();
    if (load == nullptr || !is_bulk(kernel, load->access) || (load->access.varies() & stepped->set()) == 0) continue;

    schedule.resident_offsets[id] = 0;
    schedule.register_steps = steps;
  }
}

int staging_bytes(const Schedule& schedule) {
  const ProductSchedule& product = *schedule.product();
  // Masked elements are read too, and may lie past the tile.
  std::int64_t last_row = 0;
  std::int64_t last_column = 0;
  for (const Dimension& dim : schedule.dims) {
    if (dim.side != Side::batch)
      (dim.side == Side::row ? last_row : last_column) += (dim.tiling.block_extent() - 1) * dim.unit.at_capacity();
  }
  const std::int64_t rows =
      std::max<std::int64_t>(last_row + 1, product.rows) + product.multiplied_rows() - product.rows;
  const std::int64_t columns = round_up(std::max<std::int64_t>(last_column + 1, product.columns), 8);
  const std::int64_t floats =
      product.transposed ? (columns - 1) * product.pitch + round_up(rows, 8) : (rows - 1) * product.pitch + columns;
  return static_cast<int>(round_up(4 * floats, 16));
}

struct Choice {
  StageCost cost;
  Schedule schedule;
};

/// With the largest chunks that the registers hold.
std::optional<Choice> fit_registers(const Kernel& kernel, const StageModel& model, const Schedule& spread,
                                    const StageBudget& budget) {
  if (budget.holds_tile && spread.across != 0) {
    const StageCost cost = model.cost(spread);
    if (cost.registers <= kAmpleRegisters) return Choice{cost, spread};
  }
  const int bytes_per_element = std::max(model.chunk_bytes(spread) / chunk_elements(spread), 4);
  for (int limit = std::max(kTileChunkElements * 4 / bytes_per_element, 8); limit >= 8; limit /= 2) {
    Schedule schedule = spread;
    if (!roll_loops(kernel, schedule, limit)) break;
    hold_operands(kernel, model, schedule, std::min(budget.registers, kHeldBytes / 2) * 2);
    const StageCost cost = model.cost(schedule);
    if (cost.registers <= budget.registers) return Choice{cost, std::move(schedule)};
  }
  return std::nullopt;
}

void try_layouts(const Kernel& kernel, const std::vector<Share>& shares, Schedule schedule, const StageBudget& budget,
                 const Timings& timings, std::optional<Choice>& best) {
  ProductSchedule& product = *schedule.product();
  for (const Share& share : shares) schedule.dims.push_back(share.dim);
  // A staged line runs the way that the lanes do. The phases of a transposed convolution are too few for those.
  const bool phases_lead = product.patch() && shares.size() > 1 && shares[0].whole && shares[0].extent <= 4;
  const Side lines = schedule.dims[phases_lead ? 1 : 0].side;
  product.transposed = lines == Side::row;
  // The padding spreads the accumulators that a warp stages at once over all banks.
  product.pitch = product.transposed ? product.multiplied_rows() + 4 : product.columns + 8;

  bool found = false;
  for (int vector = widest_vector(kernel, shares[0]); vector >= 1 && !found; vector /= 2) {
    schedule.dims[0].tiling.vector = vector;
    const bool along_lines = schedule.dims[0].unit == 1 && schedule.dims[0].side == lines && lines != Side::batch;
    product.staged_run = along_lines ? std::min(vector, 4) : 1;
    const StageModel model(kernel, schedule, timings);
    // Fewer than 8 lanes along a line would meet in the banks of the staged tile.
    for (int first = budget.threads; first >= 1 && (first >= 8 || !found || shares[0].whole); first /= 2) {
      Schedule spread = schedule;
      if (!spread_threads(kernel, shares, spread, budget.threads, first)) continue;
      set_scopes(kernel, spread, budget.exchange);
      std::optional<Choice> trial = fit_registers(kernel, model, spread, budget);
      found |= trial.has_value();
      if (trial && (!best || total(trial->cost) < total(best->cost))) best = std::move(trial);
    }
  }
}

}  // namespace

std::optional<StageCost> lay_out_staged(const Kernel& kernel, Schedule& schedule, const StageBudget& budget,
                                        const Timings& timings) {
  const Access* principal = principal_access(kernel);
  std::optional<Choice> best;
  for (const bool rows_first : {false, true}) {
    try_layouts(kernel, shares_of(kernel, *schedule.product(), rows_first), schedule, budget, timings, best);
    if (principal != nullptr && is_bulk(kernel, *principal)) break;
  }
  if (!best) return std::nullopt;
  schedule = std::move(best->schedule);
  schedule.product()->staged_bytes = staging_bytes(schedule) * schedule.product()->siblings();
  return best->cost;
}

}  // namespace fusechain::plan
