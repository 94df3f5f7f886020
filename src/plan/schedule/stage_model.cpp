#include "plan/schedule/stage_model.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace fusechain::plan {
namespace {

double merge_instructions(const Reduction& reduction, const MergeShape& shape, Scope scope, const Timings& gpu) {
  const int fields = field_count(reduction.combiner);
  const double one_merge = fields == 1 ? gpu.instructions.merge_number : gpu.instructions.merge_state;
  const bool leaves_warp = shape.warps > 1 || scope == Scope::cluster || scope == Scope::grid;
  const int shuffles = std::countr_zero(static_cast<unsigned>(shape.lanes));
  // See LaneMerge in templates/fusechain/stages/merge.cuh.
  double merges = shape.slots;
  for (int round = 0, left = shape.slots; round < shuffles; ++round) {
    const bool halves = left % 2 == 0;
    left /= halves ? 2 : 1;
    merges += left * (halves ? 1.5 : 1);
  }
  return merges * one_merge + (leaves_warp ? 2 * fields * shape.slots + gpu.instructions.leave_warp : 0);
}

/// What a step of a scan takes beyond one merge: each element's prefix, the lanes' for each repeat, and each warp's
/// total.
double scan_instructions(const Schedule& schedule, const Reduction& scan, const MergeShape& shape, const Timings& gpu) {
  const double one_merge = field_count(scan.combiner) == 1 ? 1 : gpu.instructions.merge_state;
  const double shuffles = std::log2(product_over(schedule, scan.reduced, &Tiling::lanes)) *
                          static_cast<double>(product_over(schedule, scan.reduced, &Tiling::repeats));
  return one_merge * (chunk_elements(schedule) + 3 * shape.slots * (shuffles + shape.warps - 1));
}

double merge_microseconds(const MergeShape& shape, Scope scope, int threads, const Timings& gpu) {
  const auto& merge = gpu.merge;
  const auto blocks = static_cast<double>(shape.blocks);
  const double per_thread = static_cast<double>(shape.groups) / threads;
  const double within_block = shape.warps > 1 ? merge.block_us + merge.us_per_warp_state * per_thread * shape.warps : 0;
  if (scope == Scope::cluster)
    return within_block + merge.cluster_us + merge.us_per_cluster_block * blocks +
           merge.us_per_cluster_state * per_thread * blocks;
  if (scope != Scope::grid) return within_block;
  // The more blocks take part, the longer the wait for the slowest.
  const double waiting = within_block + merge.us_per_grid_block * blocks + merge.grid_us;
  const double polls = blocks * std::max(per_thread, 1.0 / 32);
  return waiting + (shape.relays ? merge.relay_us : merge.us_per_eight_polls * std::ceil(polls / 8));
}

/// How often a thread meets a value over `varies` in one tile.
double visits(const Schedule& schedule, AxisSet varies, int passes) {
  const std::int64_t steps = product_over(schedule, varies, &Tiling::steps);
  return static_cast<double>((steps > 1 ? steps * passes : 1) * slice_count(schedule));
}

/// The cycles that shared memory takes to hand one warp a chunk of a staged tile. Lanes that cover less than a line of
/// banks in one row meet those of the next.
double staged_cycles(const Schedule& schedule) {
  const bool conflicts = schedule.dims[0].tiling.threads * schedule.dims[0].tiling.vector < 32;
  return chunk_elements(schedule) * (conflicts ? 2.0 : 1.0);
}

}  // namespace

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

StageModel::StageModel(const Kernel& kernel, const Schedule& prototype, const Timings& timings)
    : kernel_(kernel), gpu_(timings) {
  const auto divisions_of = [&](const Affine& position) {
    int divisions = 0;
    for (const Dimension& dim : prototype.dims)
      divisions += std::max(static_cast<int>(spans(position, dim.axes, kernel.axes).size()) - 1, 0);
    return divisions;
  };
  const auto add_transfer = [&](const Access& access, std::optional<ValueId> load, int passes, const Schedule& seen) {
    const Run run = run_of(kernel, seen, access);
    int divisions = divisions_of(access.offset);
    divisions += static_cast<int>(access.pieces.size()) / 4 + (access.is_indirect() ? 1 : 0);
    // The loads of a row or a column of a window share their bounds.
    if (!prototype.is_sliding()) divisions += static_cast<int>(access.bounds.size());
    const std::vector<int> sources =
        load && prototype.is_sliding() ? run_sources(kernel, prototype, access) : std::vector{0};
    const std::vector<Span> strides = spans(access.offset, access.offset.axes_by_stride(), kernel.axes);
    const Dimension& along = prototype.dims[run.along];
    const std::int64_t piece =
        std::min(contiguous_extent(kernel, access, along), strides.empty() ? 1 : strides[0].extent.at_capacity());
    const bool misaligned =
        piece * size_of(access.array.dtype) % 32 != 0 && piece < point_count(kernel.axes, access.varies());
    transfers_.push_back({&access, load, access.varies(), run, passes, is_bulk(kernel, access), kernel.bytes(access),
                          contiguous_extent(kernel, access, prototype.dims[run.along]), divisions,
                          fetch_count(sources) / static_cast<double>(sources.size()), misaligned,
                          access.typical_offset(kernel.axes)});
  };
  const std::vector<std::uint32_t> stages = kernel.stages_using();
  for (ValueId id = 0; id < std::ssize(kernel.values); ++id) {
    const Value& value = kernel.values[id];
    const int passes = std::popcount(stages[id]);
    if (const auto* load = value.as<Load>()) add_transfer(load->access, id, passes, prototype);
    if (value.as<Accumulator>() != nullptr) product_passes_ += passes;
    const auto* apply = value.as<Apply>();
    double instructions = apply != nullptr ? ir::row_of(apply->function).instructions : gpu_.instructions.plain_value;
    if (const auto* draw = value.as<Draw>())
      instructions = ir::row_of(ir::Function::uniform).instructions /
                         static_cast<double>(run_of(kernel, prototype, draw->numbers).length) +
                     3;
    if (const auto* position = value.as<Position>())
      instructions = 1 + gpu_.instructions.address_division * divisions_of(position->position);
    if (value.varies == kernel.value_axes() && instructions > 1) long_functions_ += instructions;
    arithmetic_[{value.varies, passes}] += instructions;
  }
  for (int s = 0; s < std::ssize(kernel.stores); ++s) {
    const auto turned =
        prototype.turned_stores.contains(s) ? std::make_shared<Schedule>(as_stored(prototype, s)) : nullptr;
    add_transfer(kernel.stores[s].access, std::nullopt, 1, turned ? *turned : prototype);
    transfers_.back().turned = turned;
  }
  for (const Reduction& reduction : kernel.reductions) {
    arithmetic_[{reduction.kept | reduction.reduced, 1}] += field_count(reduction.combiner) == 1 ? 1
                                                            : reduction.of_partials ? gpu_.instructions.add_partial
                                                                                    : gpu_.instructions.add_to_state;
  }
}

std::int64_t StageModel::run_count(const Schedule& schedule, const Transfer& transfer) {
  const std::int64_t runs = product_over(schedule, transfer.varies, &Tiling::slots) / transfer.run.length;
  return std::llround(static_cast<double>(runs) * transfer.fetched_share);
}

// An access takes its time in L1 for each line that a warp touches, and on the way to L2 for each sector.
double StageModel::transfer_cycles(const Schedule& schedule, const Transfer& transfer) const {
  const int size = size_of(transfer.access->array.dtype);
  double lines = 1;
  double sectors = std::max(transfer.run.bytes(*transfer.access) / 32.0, 1.0);
  int free_lanes = 32;
  for (const Dimension& dim : schedule.dims) {
    const int lanes = std::min(free_lanes, dim.tiling.threads);
    free_lanes /= lanes;
    if (lanes == 1 || dim.axes.empty()) continue;
    const auto busy = static_cast<double>(std::min<std::int64_t>(lanes, ceil_div(dim.extent, dim.tiling.vector)));
    const double bytes = busy * static_cast<double>(std::abs(transfer.offset.stride(dim.axes[0]).at_capacity()) *
                                                    dim.tiling.vector * size);
    lines *= std::clamp(bytes / 128, 1.0, busy);
    sectors *= std::clamp(bytes / 32, 1.0, busy);
    // The phases of a transposed convolution's channel are the only neighbours among its columns.
    if (schedule.product() && transfer.bulk && &dim == &schedule.dims[transfer.run.along] &&
        transfer.contiguous < dim.extent) {
      const double pieces = std::min(busy, busy * dim.tiling.vector / static_cast<double>(transfer.contiguous));
      lines = std::max(lines, pieces);
      sectors = std::max(sectors, pieces);
    }
    // A tile's rows are short, and one that starts within a sector is stored into a further one.
    if (schedule.product() && transfer.misaligned && !transfer.load && &dim == schedule.dims.data()) {
      lines *= 1 + 32 / std::max(bytes, 32.0);
    }
  }
  // L1 serves what a later load shares with an earlier one, unless shared memory has taken its place.
  if (transfer.load && (!transfer.bulk || schedule.shared_steps == 0)) return gpu_.access.line_cycles * lines;
  return std::max(gpu_.access.line_cycles * lines,
                  (transfer.load ? gpu_.access.load_sector_cycles : gpu_.access.store_sector_cycles) * sectors);
}

double StageModel::add_turned(const Schedule& schedule, const Transfer& transfer, StageCost& cost) const {
  const double warps = stage_threads(schedule) / 32.0;
  const auto slots = static_cast<double>(product_over(schedule, transfer.varies, &Tiling::slots));
  const double runs = slots / transfer.run.length;
  const double words = slots * std::max(size_of(transfer.access->array.dtype), 2) / 4;
  cost.transfer_microseconds += warps * runs * transfer_cycles(*transfer.turned, transfer) / gpu_.cycles_per_us;
  cost.staged_microseconds += warps * (words + std::max(words, runs)) / gpu_.cycles_per_us;
  return slots + runs * (1 + gpu_.instructions.constant_access);
}

StageCost StageModel::cost(const Schedule& schedule) const {
  const int threads = stage_threads(schedule);
  const double warps = threads / 32.0;
  StageCost cost = {.has_long_functions = long_functions_ > 0};
  const auto& instructions = gpu_.instructions;
  double issued = instructions.tile;
  // Each step has a loop to run, and a mask to work out for every element if vectors can be partial.
  const double masks = schedule.skew() ? instructions.skew_mask * chunk_elements(schedule) : 0;
  issued += (instructions.step + masks) * visits(schedule, kAllAxes, kernel_.stage_count());
  for (const auto& [key, weight] : arithmetic_) {
    issued += weight * static_cast<double>(product_over(schedule, key.first, &Tiling::slots)) *
              visits(schedule, key.first, key.second);
  }

  const int chunk = chunk_elements(schedule);
  std::int64_t small_loads = 0;
  // The terms of a window are summed as they are made.
  cost.registers = schedule.is_sliding() ? 32 : 22 + chunk * (kernel_.reductions.empty() ? 2 : 3) / 3;
  for (const Transfer& transfer : transfers_) {
    if (transfer.turned) {
      issued += add_turned(schedule, transfer, cost);
      continue;
    }
    const std::int64_t runs = run_count(schedule, transfer);
    const double total = static_cast<double>(runs) * visits(schedule, transfer.varies, transfer.passes);
    issued += total * ((has_constant_offsets(schedule) ? instructions.constant_access : instructions.access) +
                       instructions.address_division * transfer.divisions);
    cost.transfer_microseconds += warps * total / (transfer.bulk ? transfer.passes : 1) *
                                  transfer_cycles(schedule, transfer) / gpu_.cycles_per_us;
    // Each address that is no constant step from the last has registers of its own.
    cost.registers += transfer.divisions > 0 && transfer.bulk ? static_cast<int>(runs) : 0;
    if (!transfer.load) continue;
    if (transfer.bulk && transfer.passes > 1 && transfer.run.bytes(*transfer.access) <= 4) {
      issued +=
          instructions.access * static_cast<double>(runs * schedule.shared_steps);  // the copies into shared memory
    }
    const std::int64_t words =
        runs * (schedule.is_sliding() ? transfer.run.length : ceil_div(transfer.run.bytes(*transfer.access), 4));
    const bool held = transfer.bulk && (transfer.passes > 1 || schedule.product());
    cost.registers += transfer.bulk ? static_cast<int>(words) * (held ? std::max(schedule.register_steps, 1) : 1) : 0;
    small_loads += transfer.bulk ? 0 : words;
  }
  cost.registers += static_cast<int>(std::min<std::int64_t>(small_loads, chunk + 8));
  // The compiler interleaves unrolled steps, and keeps their masks.
  if (schedule.register_steps > 1) {
    cost.registers += static_cast<int>(std::min(4 * long_functions_, 40.0)) + (schedule.skew() ? 12 : 0);
  }

  for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
    const Reduction& reduction = kernel_.reductions[r];
    const MergeShape shape = merge_shape(schedule, reduction);
    // A scan merges in every step, and holds a state for each element meanwhile.
    const double merges =
        is_carried(schedule, reduction) ? 1 : visits(schedule, reduction.is_scan() ? reduction.reduced : 0, 1);
    if (reduction.is_scan()) {
      issued += merges * scan_instructions(schedule, reduction, shape, gpu_);
      cost.registers += chunk * (reduction.state_bytes() / 4 - 1);
    }
    issued += instructions.merge_weight * merges * merge_instructions(reduction, shape, schedule.scopes[r], gpu_);
    cost.merge_microseconds += merges * merge_microseconds(shape, schedule.scopes[r], threads, gpu_);
    // States take the places of accumulators that no later stage reads.
    if (schedule.is_unstaged() && product_passes_ == 1) continue;
    // Before a product's exchange nothing is stored, and the exchange takes the registers that the chunk had.
    const bool exchanges = schedule.scopes[r] == Scope::grid;
    // A stream's exchange has registers of its own, unless one state and a plain formula leave it those of the chunk.
    const bool is_plain = shape.slots == 1 && small_loads <= chunk / 2 && !cost.has_long_functions;
    cost.registers += exchanges && schedule.product()
                          ? 2 * shape.slots
                          : shape.slots * (reduction.state_bytes() / 4 + 1) + (exchanges && !is_plain ? 16 : 0);
  }
  if (!schedule.is_unstaged()) {
    cost.staged_microseconds =
        warps * visits(schedule, kAllAxes, product_passes_) * staged_cycles(schedule) / gpu_.cycles_per_us;
  }
  cost.issue_microseconds = issued * warps / instructions.per_cycle / gpu_.cycles_per_us;
  return cost;
}

double StageModel::memory_overhead(const Schedule& schedule, const Transfer& transfer) const {
  const Dimension& dim = schedule.dims[transfer.run.along];
  const int size = size_of(transfer.access->array.dtype);
  auto per_block = static_cast<double>(std::min(dim.tiling.block_extent(), transfer.contiguous) * size);
  const int free_lanes = transfer.run.along == 0 ? 32 : std::max(32 / schedule.dims[0].tiling.threads, 1);
  const double per_warp =
      std::min<double>(per_block, std::min(dim.tiling.threads, free_lanes) * dim.tiling.vector * size);
  const bool rows_adjoin = transfer.run.along == 0 && schedule.dims.size() > 1 && !schedule.dims[1].axes.empty() &&
                           dim.tiling.blocks == 1 &&
                           transfer.access->offset.stride(schedule.dims[1].axes[0]).at_capacity() == dim.extent;
  if (rows_adjoin) per_block *= static_cast<double>(schedule.dims[1].tiling.block_extent());

  const auto& costs = gpu_.access;
  const double misaligned = transfer.load ? costs.misaligned_load_bytes : costs.misaligned_store_bytes;
  const double lost =
      (per_block < 128 ? costs.short_end_bytes : costs.end_bytes) + (transfer.misaligned ? misaligned : 0);
  const double ends = lost / std::max(per_block, 32.0);
  const double scattered = std::min(costs.scatter_bytes / per_warp, costs.most_scatter_share);
  if (transfer.load) return costs.load_weight * (ends + scattered);
  const double partial = !transfer.misaligned                       ? 0
                         : transfer.run.length == 1 && !rows_adjoin ? costs.scalar_store_bytes
                         : schedule.skew()                          ? costs.skewed_store_bytes
                                                                    : costs.vector_store_bytes;
  return costs.store_weight * (ends + costs.store_scatter_weight * scattered + partial / std::max(per_warp, 32.0));
}

double StageModel::memory_bytes(const Schedule& schedule, bool stores_here) const {
  double total = 0;
  for (const Transfer& transfer : transfers_) {
    const bool counts = transfer.bulk && (transfer.load || stores_here);
    total += static_cast<double>(transfer.bytes) * (1 + (counts ? memory_overhead(schedule, transfer) : 0));
  }
  return total;
}

std::pair<double, double> StageModel::parameter_bytes(const Schedule& schedule) const {
  double size = 0;
  double per_tile = 0;
  for (const Transfer& transfer : transfers_) {
    if (transfer.bulk || !transfer.load) continue;
    size += static_cast<double>(transfer.bytes);
    per_tile += static_cast<double>(product_over(schedule, transfer.varies, &Tiling::block_extent) *
                                    size_of(transfer.access->array.dtype));
  }
  return {size, per_tile};
}

bool StageModel::steps_through_parameters(const Schedule& schedule) const {
  const Dimension* stepped = stepped_dimension(schedule);
  return stepped != nullptr && std::ranges::any_of(transfers_, [&](const Transfer& transfer) {
           return transfer.load && !transfer.bulk && has(transfer.varies, stepped->axes[0]);
         });
}

int StageModel::chunk_bytes(const Schedule& schedule) const {
  std::int64_t bytes = 0;
  for (const Transfer& transfer : transfers_) {
    if (transfer.load && transfer.bulk) {
      bytes += run_count(schedule, transfer) * std::max(transfer.run.bytes(*transfer.access), 4);
    }
  }
  return static_cast<int>(bytes);
}

std::vector<StageModel::Reread> StageModel::rereads(const Schedule& schedule) const {
  std::vector<Reread> found;
  for (const Transfer& transfer : transfers_) {
    const bool looped = product_over(schedule, transfer.varies, &Tiling::steps) > 1;
    if (!transfer.load || !transfer.bulk || transfer.passes == 1 || !looped || transfer.access->is_indirect()) continue;
    const auto bytes = static_cast<int>(run_count(schedule, transfer)) * transfer.run.bytes(*transfer.access);
    found.push_back({*transfer.load, bytes, transfer.passes, transfer.bytes});
  }
  return found;
}

}  // namespace fusechain::plan
