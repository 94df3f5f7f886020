#include "plan/stage_model.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "plan/arithmetic.hpp"

namespace fusechain::plan {
namespace {

double instructions(ir::Function function) {
  using enum ir::Function;
  switch (function) {
    case pow:
    case sin:
    case cos: return 50;
    case erf:
    case expm1:
    case log:
    case log1p: return 24;
    case tanh:
    case normal_cdf: return 13;
    case exp:
    case sigmoid: return 7;
    case div:
    case sqrt:
    case rsqrt:
    case fast_exp: return 4;
    default: return 1;
  }
}

double instructions_per_value(const Reduction& reduction) {
  const int fields = field_count(reduction.combiner);
  if (fields == 1) return 1;
  return reduction.of_partials ? 12 : 5;
}

double merge_instructions(const Reduction& reduction, const MergeShape& shape, Scope scope) {
  const int fields = field_count(reduction.combiner);
  const double one_merge = fields == 1 ? 2 : 14;
  const bool leaves_warp = shape.warps > 1 || scope == Scope::cluster || scope == Scope::grid;
  const int shuffles = std::countr_zero(static_cast<unsigned>(shape.lanes));
  return shape.slots * ((shuffles + 1) * one_merge + (leaves_warp ? 2 * fields : 0)) + (leaves_warp ? 30 : 0);
}

double merge_microseconds(const MergeShape& shape, Scope scope, int threads) {
  const double per_thread = static_cast<double>(shape.groups) / threads;
  const double within_block = shape.warps > 1 ? 0.25 + 0.02 * per_thread * shape.warps : 0;
  if (scope == Scope::cluster) return within_block + 0.9 + 0.03 * per_thread * static_cast<double>(shape.blocks);
  if (scope != Scope::grid) return within_block;
  const double polls = static_cast<double>(shape.blocks) * std::max(per_thread, 1.0 / 32);
  return within_block + 1.5 + 0.6 * std::ceil(polls / 8);
}

/// How often a thread meets a value over `varies` in one tile.
double visits(const Schedule& schedule, AxisSet varies, int passes) {
  const std::int64_t steps = product_over(schedule, varies, &Tiling::steps);
  return static_cast<double>((steps > 1 ? steps * passes : 1) * product_over(schedule, ~AxisSet{0}, &Tiling::slices));
}

}  // namespace

double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

StageModel::StageModel(const Kernel& kernel, const Schedule& prototype) : kernel_(kernel) {
  const auto add_transfer = [&](const Access& access, std::optional<ValueId> load, int passes) {
    const Run run = run_of(kernel, prototype, access);
    transfers_.push_back({&access, load, access.varies(), run, passes, is_bulk(kernel, access), kernel.bytes(access),
                          contiguous_extent(kernel, access, prototype.dims[run.along])});
  };
  const std::vector<std::uint32_t> stages = kernel.stages_using();
  for (ValueId id = 0; id < std::ssize(kernel.values); ++id) {
    const Value& value = kernel.values[id];
    const int passes = std::popcount(stages[id]);
    if (const auto* load = value.as<Load>()) add_transfer(load->access, id, passes);
    const auto* apply = value.as<Apply>();
    arithmetic_[{value.varies, passes}] += apply != nullptr ? instructions(apply->function) : 0.5;
  }
  for (const Store& store : kernel.stores) add_transfer(store.access, std::nullopt, 1);
  for (const Reduction& reduction : kernel.reductions) {
    arithmetic_[{reduction.kept | reduction.reduced, 1}] += instructions_per_value(reduction);
  }
}

std::int64_t StageModel::run_count(const Schedule& schedule, const Transfer& transfer) {
  return product_over(schedule, transfer.varies, &Tiling::slots) / transfer.run.length;
}

// A load takes a cycle or so for each line that a warp touches, and a store for each sector.
double StageModel::transfer_cycles(const Schedule& schedule, const Transfer& transfer) {
  const double granule = transfer.load ? 128 : 32;
  const int size = size_of(transfer.access->array.dtype);
  double granules = 1;
  int free_lanes = 32;
  for (const Dimension& dim : schedule.dims) {
    const int lanes = std::min(free_lanes, dim.tiling.threads);
    free_lanes /= lanes;
    if (lanes == 1) continue;
    const auto stride = static_cast<double>(transfer.access->offset.stride(dim.axes.empty() ? 0 : dim.axes[0]));
    granules *= std::clamp(lanes * stride * dim.tiling.vector * size / granule, 1.0, static_cast<double>(lanes));
  }
  return 1.4 * granules;
}

StageCost StageModel::cost(const Schedule& schedule) const {
  const int threads = stage_threads(schedule);
  const double warps = threads / 32.0;
  StageCost cost;
  double issued = 40;
  for (const auto& [key, weight] : arithmetic_) {
    issued += weight * static_cast<double>(product_over(schedule, key.first, &Tiling::slots)) *
              visits(schedule, key.first, key.second);
  }

  const auto chunk = static_cast<int>(product_over(schedule, ~AxisSet{0}, &Tiling::slots));
  std::int64_t small_loads = 0;
  cost.registers = 22 + chunk * (kernel_.reductions.empty() ? 2 : 3) / 3;
  for (const Transfer& transfer : transfers_) {
    const std::int64_t runs = run_count(schedule, transfer);
    const double total = static_cast<double>(runs) * visits(schedule, transfer.varies, transfer.passes);
    issued += total * (transfer.run.length == 1 ? 5 : 3);
    cost.transfer_microseconds += warps * total / (transfer.bulk ? transfer.passes : 1) *
                                  transfer_cycles(schedule, transfer) / kCyclesPerMicrosecond;
    if (!transfer.load) continue;
    const std::int64_t words = runs * ceil_div(transfer.run.bytes(*transfer.access), 4);
    const bool held = transfer.bulk && transfer.passes > 1;
    cost.registers += transfer.bulk ? static_cast<int>(words) * (held ? std::max(schedule.register_steps, 1) : 1) : 0;
    small_loads += transfer.bulk ? 0 : words;
  }
  cost.registers += static_cast<int>(std::min<std::int64_t>(small_loads, chunk + 8));

  for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
    const Reduction& reduction = kernel_.reductions[r];
    const MergeShape shape = merge_shape(schedule, reduction);
    const auto slices = static_cast<double>(product_over(schedule, ~AxisSet{0}, &Tiling::slices));
    issued += slices * merge_instructions(reduction, shape, schedule.scopes[r]);
    cost.merge_microseconds += slices * merge_microseconds(shape, schedule.scopes[r], threads);
    cost.registers +=
        shape.slots * (field_count(reduction.combiner) + 1) + (schedule.scopes[r] == Scope::grid ? 16 : 0);
  }
  cost.issue_microseconds = issued * warps / 3 / kCyclesPerMicrosecond;
  return cost;
}

double StageModel::memory_bytes(const Schedule& schedule) const {
  double total = 0;
  for (const Transfer& transfer : transfers_) {
    const Dimension& dim = schedule.dims[transfer.run.along];
    auto segment = static_cast<double>(std::min(dim.tiling.block_extent(), transfer.contiguous));
    if (transfer.run.along == 0 && schedule.dims.size() > 1 && dim.tiling.blocks == 1 &&
        transfer.access->offset.stride(schedule.dims[1].axes[0]) == dim.extent) {
      segment *= static_cast<double>(schedule.dims[1].tiling.block_extent());
    }
    segment = std::max(segment * size_of(transfer.access->array.dtype), 16.0);
    total += static_cast<double>(transfer.bytes) * (transfer.bulk ? 1 + 12 / segment : 1);
  }
  return total;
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
    if (!transfer.load || !transfer.bulk || transfer.passes == 1 || !looped) continue;
    const auto bytes = static_cast<int>(run_count(schedule, transfer)) * transfer.run.bytes(*transfer.access);
    found.push_back({*transfer.load, bytes, transfer.passes, transfer.bytes});
  }
  return found;
}

}  // namespace fusechain::plan
