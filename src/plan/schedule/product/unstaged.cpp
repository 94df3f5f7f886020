// Stages in the layout of a tensor core's accumulators, and the stores that must leave it.
#include <algorithm>
#include <numeric>

#include "plan/schedule/product/epilogue.hpp"

namespace fusechain::plan {
namespace {

/// Of a round of a turned store, for each lane: half of its most sums in 16 bits, or a quarter in 32.
constexpr int kRoundBytes = 136;
/// With fewer for each lane, a store is too small to matter.
constexpr int kLeastTurnedSlots = 4;
/// The pitch of a buffer is an odd multiple of this, or of a longer vector, which puts those of a warp's eight rows of
/// lanes in different banks.
constexpr int kPaddingElements = 8;
/// Of an accumulator's row.
constexpr int kLanesInRow = 4;

/// Gives the dimension those of the next `bits` that fall within its share. False if no tiling has them there.
bool take_bits(const Share& share, std::span<const ThreadBit>& bits, Tiling& tiling) {
  const std::int64_t unit = share.dim.unit.at_capacity();
  std::int64_t covered = 1;
  for (; !bits.empty() && bits[0].side == share.dim.side && !share.dim.axes.empty(); bits = bits.subspan(1)) {
    if (bits[0].distance < unit || bits[0].distance >= unit * share.extent) break;
    const std::int64_t distance = bits[0].distance / unit;
    if (bits[0].distance % unit != 0 || share.extent % (2 * distance) != 0) return false;
    // What lies between two bits is a thread's own.
    (tiling.threads == 1 ? tiling.vector : tiling.repeats) *= static_cast<int>(distance / covered);
    tiling.threads *= 2;
    tiling.outer_threads *= tiling.repeats > 1 ? 2 : 1;
    covered = 2 * distance;
  }
  if (tiling.outer_threads > 1 && covered < share.extent) return false;
  (tiling.threads == 1 ? tiling.vector : tiling.repeats) *= static_cast<int>(share.extent / covered);
  tiling.blocks = ceil_div(share.dim.extent, share.extent);
  return true;
}

/// What a warp holds of each dimension of the access in `slots` consecutive slots of each lane. None if that is no box.
std::optional<std::vector<int>> round_extents(const Schedule& schedule, AxisSet varies, int slots) {
  std::vector<int> extents;
  int free_lanes = 32;
  for (const Dimension& dim : schedule.dims) {
    const Tiling& tiling = dim.tiling;
    const int lanes = std::min(free_lanes, tiling.threads);
    free_lanes /= lanes;
    const bool moves = (dim.set() & varies) != 0;
    if (!moves && lanes < tiling.threads) return std::nullopt;
    const int own = moves ? std::min(slots, tiling.slots()) : 1;
    if (slots % own != 0 || (moves && lanes > 1 && own < tiling.vector)) return std::nullopt;
    slots /= own;
    extents.push_back(moves ? own * lanes : 1);
  }
  return extents;
}

/// The most slots, up to `limit`, that are whole in the faster dimensions and divide the next.
int round_slots(const Schedule& schedule, AxisSet varies, int limit) {
  int slots = 1;
  for (const Dimension& dim : schedule.dims) {
    if ((dim.set() & varies) == 0) continue;
    int own = std::min(dim.tiling.slots(), limit / slots);
    while (dim.tiling.slots() % own != 0 || (own > dim.tiling.vector && own % dim.tiling.vector != 0)) --own;
    slots *= own;
    if (own < dim.tiling.slots()) break;
  }
  return slots;
}

/// Spreads a round of these extents over a warp, in the order of memory. False if that leaves lanes idle.
bool tile_round(const Kernel& kernel, const Schedule& schedule, const Access& access, const std::vector<int>& extents,
                TurnedStore& store) {
  const auto fills_warp =
      static_cast<int>(power_of_two_below(std::reduce(extents.begin(), extents.end(), 1, std::multiplies<>()) / 32));
  const auto fastest = std::ranges::find_if(extents, [](int extent) { return extent > 1; }) - extents.begin();
  int free_lanes = 32;
  for (int d = 0; d < std::ssize(extents); ++d) {
    const Dimension& dim = schedule.dims[d];
    Tiling& tiling = store.tilings.emplace_back();
    if (d == fastest) {
      const std::int64_t whole = std::gcd(kernel.extent_of(dim.axes).divisor(), std::int64_t{extents[d]});
      tiling.vector = static_cast<int>(std::gcd(whole, std::int64_t{aligned_run(kernel, access, dim, fills_warp)}));
      store.written_run = std::gcd(std::gcd(dim.tiling.vector, store.round_slots), 2);
    }
    // Lanes may reach past a line that is whole, since its extent then masks them.
    const int vectors = extents[d] / tiling.vector;
    const bool may_overshoot = d == fastest && extents[d] >= dim.extent;
    tiling.threads = std::gcd(free_lanes, may_overshoot ? static_cast<int>(power_of_two_above(vectors)) : vectors);
    tiling.repeats = static_cast<int>(ceil_div(vectors, tiling.threads));
    tiling.blocks = dim.tiling.blocks * dim.tiling.block_extent() / extents[d];
    free_lanes /= tiling.threads;
  }
  return free_lanes == 1;
}

void lay_out_buffer(const Schedule& schedule, const std::vector<int>& extents, int element_bytes, TurnedStore& store) {
  const std::int64_t padding = std::max(kPaddingElements, kVectorBytes / element_bytes);
  std::int64_t elements = 1;
  std::int64_t overshoot = 0;
  int faster_threads = 1;
  for (std::size_t d = 0; d < extents.size(); ++d) {
    const int threads = schedule.dims[d].tiling.threads;
    if (faster_threads == kLanesInRow && threads > 1 && elements > 1) elements = round_up(elements, padding) | padding;
    faster_threads *= threads;
    store.units.push_back(extents[d] > 1 ? static_cast<int>(elements) : 0);
    elements *= extents[d];
    overshoot += store.tilings[d].block_extent() - extents[d];
  }
  store.buffer_bytes = static_cast<int>(round_up((elements + overshoot) * element_bytes, kVectorBytes));
}

/// None if the store is better made as it is, or cannot be turned.
std::optional<TurnedStore> turn(const Kernel& kernel, const Schedule& schedule, const Access& access, int round_bytes) {
  const int size = size_of(access.array.dtype);
  if (size > 4) return std::nullopt;
  TurnedStore store;
  store.round_slots = round_slots(schedule, access.varies(), round_bytes / std::max(size, 2));
  const std::optional<std::vector<int>> extents = round_extents(schedule, access.varies(), store.round_slots);
  if (store.round_slots < kLeastTurnedSlots || !extents || !tile_round(kernel, schedule, access, *extents, store))
    return std::nullopt;
  lay_out_buffer(schedule, *extents, size, store);
  return store;
}

}  // namespace

void turn_stores(const Kernel& kernel, Schedule& schedule, int round_bytes) {
  for (int s = 0; s < std::ssize(kernel.stores); ++s) {
    if (auto turned = turn(kernel, schedule, kernel.stores[s].access, round_bytes))
      schedule.turned_stores[s] = std::move(*turned);
  }
}

std::optional<StageCost> lay_out_unstaged(const Kernel& kernel, Schedule& schedule, const StageBudget& budget,
                                          const Timings& timings) {
  std::span<const ThreadBit> bits = budget.accumulator_bits;
  for (const Share& share : shares_of(kernel, *schedule.product(), bits[0].side == Side::row)) {
    Dimension& dim = schedule.dims.emplace_back(share.dim);
    if (!take_bits(share, bits, dim.tiling)) return std::nullopt;
  }
  if (!bits.empty()) return std::nullopt;
  set_scopes(kernel, schedule, budget.exchange);
  turn_stores(kernel, schedule, kRoundBytes);
  const StageCost cost = StageModel(kernel, schedule, timings).cost(schedule);
  return cost.registers <= budget.registers ? std::optional(cost) : std::nullopt;
}

}  // namespace fusechain::plan
