#include <algorithm>
#include <limits>
#include <numeric>
#include <set>

#include "plan/schedule/attention/attention.hpp"
#include "plan/schedule/dimensions.hpp"
#include "plan/schedule/gpus.hpp"
#include "plan/schedule/product/epilogue.hpp"
#include "plan/schedule/samples.hpp"

namespace fusechain::plan {
namespace {

constexpr int kGroupRows = 64;
constexpr int kBarrierBytes = 512;
/// Of a tile. With more, ptxas splits so many of them ahead that it spills.
constexpr int kMostSplitValues = 4096;
/// For each lane. More would take the room of a stage of keys.
constexpr int kTurnedRoundBytes = 64;
/// What setmaxnreg can give the attending warpgroups and the loaders', for two to four of the former.
constexpr std::array<std::pair<int, int>, 3> kGroupRegisters = {{{232, 40}, {160, 32}, {112, 32}}};

class AttentionSearch : public Candidates {
 public:
  AttentionSearch(const Kernel& kernel, const Options& options) : kernel_(kernel), target_(options.target) {}

  void search_hopper() {
    if (!gpu_of(target_.arch).has_wgmma || attention_.dtype() == f32) {
      refuse(Key::hopper, "attention takes it only for 16-bit operands on sm_90");
      return;
    }
    for (int groups = 1; groups <= 4 && (groups - 1) * kGroupRows < rows_; ++groups) {
      for (const int keys :
           attention_.products() > 1 ? key_tiles({32, 48, 64, 96, 128}) : key_tiles({64, 96, 128, 176, 208})) {
        for (const bool pipelined : {true, false}) {
          if (!pipelined || keys < keys_)
            add_hopper({.loop = Key::hopper, .rows = groups * kGroupRows, .keys = keys, .pipelined = pipelined});
        }
      }
    }
  }

  void search_portable() {
    const bool is_plain = attention_.dtype() == f32 && attention_.mode == MatmulMode::fma;
    for (int warps = 1; warps <= 8 && warps / 2 * kWarpRows < rows_; warps *= 2) {
      for (const int keys : is_plain ? key_tiles({16}) : key_tiles({16, 32, 64, 128}))
        add_portable({.rows = warps * kWarpRows, .keys = keys});
    }
  }

 private:
  /// For each limit, the shortest tile that needs no more steps.
  [[nodiscard]] std::set<int> key_tiles(std::initializer_list<int> limits) const {
    const bool is_fitted = !kernel_.extent_of(attention_.key_axes).varies() && attention_.parts == 1;
    std::set<int> tiles;
    for (const int limit : limits) {
      const std::int64_t fitted =
          is_fitted ? ceil_div(keys_, ceil_div(keys_, limit)) : std::min<std::int64_t>(keys_, limit);
      tiles.insert(static_cast<int>(round_up(fitted, 16)));
    }
    return tiles;
  }

  [[nodiscard]] std::int64_t width_of(Role operand) const {
    return kernel_.capacity_of(attention_.element_axes(operand));
  }

  /// With its stages laid out, and their scratch memory at offset 0.
  [[nodiscard]] Schedule with_stages(AttentionSchedule& loop) const {
    loop.columns = static_cast<int>(round_up(width_of(Role::values), 8));
    // Masks make items unequal, and then the longest of all the heads whose keys fit in L2 go first.
    const std::int64_t head_bytes = ceil_div(kernel_.bytes(attention_.keys) + kernel_.bytes(attention_.values), heads_);
    loop.band =
        attention_.scores.is_hidden ? ceil_div(heads_, ceil_div(head_bytes * heads_, target_.l2_bytes * 2 / 3)) : 1;
    Schedule schedule;
    schedule.source = loop;
    schedule.dims =
        held_dimensions(kernel_, {attention_.column_axes, attention_.row_axes, attention_.head_axes}, loop.columns);
    schedule.scopes.assign(kernel_.reductions.size(), Scope::block);
    turn_stores(kernel_, schedule, kTurnedRoundBytes);
    schedule.shared_bytes = place_scratch(kernel_, schedule, 0);
    schedule.blocks = ceil_div(rows_, loop.rows) * heads_;
    schedule.name = {loop.loop, {Key::tile, {loop.rows, loop.keys}}};
    if (loop.pipelined) schedule.name.emplace_back(Key::pipelined);
    return schedule;
  }

  /// How many blocks an SM's registers and threads allow. Each of its four schedulers has registers of its own.
  [[nodiscard]] int blocks_by_registers(int threads, int registers) const {
    const int warps = kRegistersPerSm / (4 * 32 * static_cast<int>(round_up(registers, 8))) * 4;
    return std::min(32 * warps, gpu_of(target_.arch).threads_per_sm) / threads;
  }

  /// Evicting the keys first spares what else is in L2, which gains 9% at 134 MB, but loses 3% at 537 MB.
  [[nodiscard]] bool is_read_once(const AttentionSchedule& loop) const {
    const std::int64_t bytes = kernel_.bytes(attention_.keys) + kernel_.bytes(attention_.values);
    const std::int64_t sharing = point_count(kernel_.axes, set_of(attention_.head_axes) & ~attention_.keys.varies());
    return rows_ <= loop.rows && sharing == attention_.parts && bytes > target_.l2_bytes &&
           bytes < 4 * target_.l2_bytes;
  }

  void add_hopper(AttentionSchedule loop) {
    for (const Role operand : attention_.roles()) {
      if (mapped_matrices(kernel_, loop, operand)) continue;
      refuse(Key::hopper, "TMA needs aligned rows, and heads along at most three strides");
      return;
    }
    Schedule schedule = with_stages(loop);
    const int groups = loop.rows / kGroupRows;
    const int needed = attention_registers(kernel_, loop);
    std::tie(loop.registers, loop.loader_registers) =
        groups > 1 ? kGroupRegisters[groups - 2] : std::pair(kMostThreadRegisters, 0);
    if (needed > loop.registers) return;
    schedule.threads = groups > 1 ? 128 * (groups + 1) : 128 + 32;
    // ptxas wants room for each instruction in the registers that a thread starts with.
    if (blocks_by_registers(schedule.threads, std::max(loop.keys, loop.columns) / 2 + 32) == 0) return;

    const auto tile_bytes = [&](Role operand) {
      return static_cast<int>(round_up(2 * width_of(operand), kLineBytes)) * loop.tile_rows(operand);
    };
    const int query_bytes = tile_bytes(Role::queries) * attention_.products();
    const int stage_bytes = tile_bytes(Role::keys) + tile_bytes(Role::values);
    const int least = schedule.shared_bytes + kBarrierBytes + query_bytes + 2 * stage_bytes;
    const auto wanted = static_cast<int>(std::min<std::int64_t>(ceil_div(schedule.blocks, target_.sm_count), 4));
    schedule.blocks_per_sm = std::min(
        {groups > 1 ? 1 : blocks_by_registers(schedule.threads, needed), blocks_that_fit(target_, least), wanted});
    if (schedule.blocks_per_sm == 0) return;

    // What is left holds the next item's queries, and then deepens the rings.
    int spare = shared_bytes_each(target_, schedule.blocks_per_sm) - least;
    const auto take = [&](int bytes) { return spare >= bytes ? (spare -= bytes, 1) : 0; };
    const bool has_short_items = keys_ <= 2 * loop.keys;
    loop.query_stages = 1 + (rows_ > kWarpRows || has_short_items ? take(query_bytes) : 0);
    for (loop.stages = 2; loop.stages < 4 && take(stage_bytes) > 0;) {
      ++loop.stages;
      if (has_short_items) loop.query_stages += take(query_bytes);
    }
    // Such a loop holds two stages at a time, and would fetch nothing ahead.
    if (loop.pipelined && attention_.products() > 1 && loop.stages < 3) return;
    loop.reads_keys_once = !has_short_items && is_read_once(loop);
    loop.loop_bytes = loop.query_stages * query_bytes + loop.stages * stage_bytes + kBarrierBytes;
    add(std::move(schedule), loop);
  }

  void add_portable(AttentionSchedule loop) {
    Schedule schedule = with_stages(loop);
    const int size = size_of(attention_.dtype());
    for (const Role operand : attention_.roles()) {
      const Dimension row = {.axes = attention_.element_axes(operand), .extent = width_of(operand), .tiling = {}};
      loop.runs[operand] = static_cast<int>(
          std::gcd(row.extent, aligned_run(kernel_, attention_.access(operand), row, kVectorBytes / size)));
      loop.loop_bytes += static_cast<int>(round_up(row.extent * size, 32) + 16) * loop.tile_rows(operand);
    }
    const int needed = attention_registers(kernel_, loop);
    // The shortest tile has to do, even if it spills.
    const bool is_split = attention_.dtype() == f32 && attention_.mode == MatmulMode::split;
    if (loop.keys > 16 && (needed > kMostThreadRegisters || (is_split && loop.keys * loop.columns > kMostSplitValues)))
      return;
    schedule.threads = loop.rows / kWarpRows * 32;
    schedule.blocks_per_sm = std::min({blocks_by_registers(schedule.threads, std::min(needed, kMostThreadRegisters)),
                                       blocks_that_fit(target_, loop.loop_bytes + schedule.shared_bytes), 16});
    if (schedule.blocks_per_sm > 0) add(std::move(schedule), loop);
  }

  void add(Schedule schedule, const AttentionSchedule& loop) {
    if (!std::in_range<int>(2 * schedule.blocks) || !std::in_range<int>(8 * std::max(rows_, keys_))) return;
    schedule.source = loop;
    schedule.shared_bytes = place_scratch(kernel_, schedule, loop.loop_bytes);
    if (loop.loop == Key::hopper)
      schedule.blocks = std::min<std::int64_t>(schedule.blocks, target_.sm_count * schedule.blocks_per_sm);
    const auto estimate = [&](const Kernel& kernel) { return attention_microseconds(kernel, schedule, target_); };
    schedule.microseconds = samples_.empty() ? estimate(kernel_) : geometric_mean(samples_, estimate);
    found.push_back(std::move(schedule));
  }

  const Kernel& kernel_;
  const Target& target_;
  const Attention& attention_ = kernel_.attention.value();
  const std::vector<Kernel> samples_ = samples_of(kernel_);
  const std::int64_t heads_ = kernel_.capacity_of(attention_.head_axes);
  const std::int64_t rows_ = kernel_.capacity_of(attention_.row_axes);
  const std::int64_t keys_ = kernel_.capacity_of(attention_.key_axes);
};

}  // namespace

Candidates attention_candidates(const Kernel& kernel, const Options& options) {
  AttentionSearch search(kernel, options);
  search.search_hopper();
  search.search_portable();
  return std::move(static_cast<Candidates&>(search));
}

}  // namespace fusechain::plan
