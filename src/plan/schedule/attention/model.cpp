// What attention costs. One scheduler of an SM stands for all four.
#include <algorithm>
#include <cmath>

#include "plan/schedule/attention/attention.hpp"
#include "plan/schedule/gpus.hpp"

namespace fusechain::plan {
namespace {

/// With fewer keys, a part might be less than one tile.
constexpr int kLeastPartKeys = 256;
constexpr int kMostParts = 128;

bool varies_over(const Value& value, const std::vector<int>& axes) { return (value.varies & set_of(axes)) != 0; }

/// For each score, in a tile that needs no mask.
int score_instructions(const Attention& attention) {
  const Scores& scores = attention.scores;
  std::vector<bool> is_used(scores.values.size());
  is_used[scores.clear_logit.value_or(scores.logit)] = true;
  if (scores.weight) is_used[*scores.weight] = true;
  int total = 0;
  for (std::size_t id = is_used.size(); id-- > 0;) {
    const Value& value = scores.values[id];
    if (!is_used[id] || !varies_over(value, attention.key_axes) || value.as<Accumulator>() != nullptr) continue;
    for (const ValueId operand : value.operands) is_used[operand] = true;
    const auto* apply = value.as<Apply>();
    total += apply != nullptr ? ir::row_of(apply->function).instructions : value.as<Draw>() != nullptr ? 40 : 2;
  }
  return total;
}

}  // namespace

int attention_registers(const Kernel& kernel, const AttentionSchedule& schedule) {
  const Attention& attention = kernel.attention.value();
  const int scores = schedule.keys / 2;
  int operands = 0;  // that the formulas have in flight
  for (const Value& value : attention.scores.values) {
    if (value.as<Load>() == nullptr || !varies_over(value, attention.key_axes)) continue;
    operands = std::max(operands, varies_over(value, attention.row_axes) ? scores / 2 : scores / 4);
  }
  operands += std::min(score_instructions(attention), 16);
  if (schedule.loop == Key::hopper)
    return schedule.columns / 2 + scores + (schedule.pipelined ? scores / 2 : 0) + operands + 32;
  const bool is_split = attention.dtype() == f32 && attention.mode == MatmulMode::split;
  return schedule.columns / 2 + scores + (is_split ? 40 : scores / 2) + operands + 48;
}

double attention_microseconds(const Kernel& kernel, const Schedule& schedule, const Target& target) {
  const Attention& attention = kernel.attention.value();
  const AttentionSchedule& loop = *schedule.attention();
  const Timings& timings = timings_of(target);
  const auto& t = timings.attention;
  const bool is_hopper = loop.loop == Key::hopper;
  const auto extent = [&](const std::vector<int>& axes) { return static_cast<double>(kernel.capacity_of(axes)); };

  // Of one warp and one tile.
  const double terms = kWarpRows * loop.keys * (std::ceil(extent(attention.depth_axes) / 16) * 16 + loop.columns);
  const double rate = is_hopper                  ? t.wgmma_terms_per_cycle
                      : attention.dtype() != f32 ? t.mma_terms_per_cycle
                      : attention.mode == MatmulMode::fma
                          ? t.fma_terms_per_cycle
                          : t.mma_terms_per_cycle / (attention.mode == MatmulMode::split ? 6 : 2);
  const double multiplying = terms / rate;
  const double weighing =
      0.5 * (loop.keys * (t.score_cycles + t.instruction_cycles * score_instructions(attention)) + loop.columns) +
      t.tile_cycles;
  const double longer = std::max(multiplying, weighing);
  const double shorter = std::min(multiplying, weighing);

  // A mask that hides tiles is taken for a causal one, if it depends on the rows.
  const double keys = extent(attention.key_axes) / attention.parts;
  const bool is_causal = attention.scores.is_hidden &&
                         varies_over(attention.scores.values[*attention.scores.is_hidden], attention.row_axes);
  const double all_tiles = std::ceil(keys / loop.keys);
  const double overhang =
      loop.rows + loop.keys -
      (loop.rows % loop.keys == 0 || loop.keys % loop.rows == 0 ? std::min(loop.rows, loop.keys) : 0);
  const double tiles = is_causal ? std::min(all_tiles, (keys + overhang) / 2 / loop.keys) : all_tiles;
  const double busy = tiles * (longer + t.contention * shorter) + t.item_cycles;
  const double latency = tiles * (longer + (loop.pipelined ? t.pipelined_exposure : 1) * shorter +
                                  (is_hopper ? t.tile_latency : t.portable_tile_latency)) +
                         (is_hopper ? t.item_latency : t.portable_item_latency);

  const double items = std::ceil(extent(attention.row_axes) / loop.rows) * extent(attention.head_axes);
  const double own_items =
      is_causal ? std::max(items / target.sm_count, all_tiles / tiles) : std::ceil(items / target.sm_count);
  const double warps = loop.rows / kWarpRows / 4.0;
  const double rounds = std::max(own_items / schedule.blocks_per_sm, 1.0);
  const double computing = std::hypot(own_items * warps * busy, 0.6 * rounds * latency) / timings.tensor_cycles_per_us;

  const double key_bytes = (extent(attention.depth_axes) + extent(attention.column_axes)) * size_of(attention.dtype());
  const double fetching = own_items * tiles * std::min<double>(loop.keys, keys) * key_bytes / timings.l2_bytes_per_us;
  auto bytes = static_cast<double>(kernel.accessed_bytes());
  for (const Access* operand : attention.operands()) bytes += static_cast<double>(kernel.bytes(*operand));
  const double moving = std::max(fetching, bytes / memory_rate(target));
  return std::max({computing, moving, rounds * latency / timings.tensor_cycles_per_us}) +
         0.15 * std::min(computing, moving);
}

int parts_of_keys(const AttentionSizes& sizes, const Target& target, bool is_asked_for) {
  const auto& t = timings_of(target).attention;
  const std::int64_t queries = sizes.queries.at_capacity();
  const std::int64_t packed = !sizes.queries.varies() && queries * sizes.sharing <= kMostPackedRows ? sizes.sharing : 1;
  const std::int64_t rows = std::min<std::int64_t>(queries * packed, kMostPackedRows);
  const std::int64_t items = ceil_div(sizes.heads.at_capacity(), packed) * ceil_div(queries * packed, rows);
  // The portable loop gives so few rows a single warp, and needs several such blocks on an SM.
  const bool has_small_blocks = (sizes.dtype == f32 || !gpu_of(target.arch).has_wgmma) && rows <= 2 * kWarpRows;
  const std::int64_t places = target.sm_count * (has_small_blocks ? 4 : 1);
  const auto keys = static_cast<double>(sizes.keys.at_capacity());
  const auto cost = [&](int parts) {
    const double partials = parts > 1 ? 2.0 * static_cast<double>(rows) : 0;
    return static_cast<double>(ceil_div(items * parts, places)) * (keys / parts + t.item_keys + partials) +
           (parts > 1 ? t.merge_keys : 0);
  };
  const auto most =
      static_cast<int>(std::clamp<std::int64_t>(sizes.keys.at_capacity() / kLeastPartKeys, 1, kMostParts));
  int best = is_asked_for ? std::min(most, 2) : 1;
  for (int parts = 2; parts <= most && items < 4 * places; ++parts)
    best = cost(parts) < 0.95 * cost(best) ? parts : best;
  return best;
}

}  // namespace fusechain::plan
