// How a kernel runs: its axes grouped into dimensions, and those spread over registers, threads, steps and blocks.
// templates/fusechain/core/layout.cuh is the device's view of the same numbers.
#pragma once

#include <map>
#include <string_view>

#include "plan/schedule/main_loops.hpp"

namespace fusechain::plan {

/// A dimension's coordinate is a mixed-radix number with these digits, fastest first.
struct Tiling {
  int vector = 1;
  int threads = 1;
  int repeats = 1;
  int steps = 1;
  int slices = 1;
  std::int64_t blocks = 1;
  int outer_threads = 1;     ///< the factor of `threads` that is slower than `repeats`
  bool interleaved = false;  ///< whether `blocks` is faster than `steps`

  [[nodiscard]] int lanes() const { return threads / outer_threads; }
  [[nodiscard]] int slots() const { return vector * repeats; }
  [[nodiscard]] std::int64_t block_extent() const { return std::int64_t{slots()} * threads * steps * slices; }
};

/// Where a dimension of a product's result comes from: A, B, or both.
enum class Side : std::uint8_t { row, column, batch };

/// Axes that every reduction and store treats alike, flattened into one coordinate.
struct Dimension {
  std::vector<int> axes;    ///< fastest first
  std::int64_t extent = 1;  ///< at capacity
  Tiling tiling;
  Side side = Side::row;
  /// In a product, what one step along it adds to the row, column or batch number.
  Size unit = 1;

  [[nodiscard]] AxisSet set() const { return set_of(axes); }
};

/// Which blocks hold one group. `split` leaves their states to the next launch.
enum class Scope : std::uint8_t { block, cluster, grid, split };

/// A kernel without a product, whose stages load what they need themselves.
struct StreamSchedule {
  /// The offsets of the access whose alignment shifts dimension 0, if that is skewed.
  std::optional<Affine> skew;
  int teams = 0;             ///< if it is grid-resident
  int prefetched_steps = 0;  ///< of its next tile, while a grid-resident block waits
  bool replaces = false;     ///< whether it fetches that tile's resident inputs while it stores this one's results
  bool sliding = false;      ///< whether a thread holds whole windows of neighbouring outputs
  bool backwards = false;    ///< whether it starts with its last block
  /// The small loads that an earlier launch copies, with dimension 0 fastest.
  std::vector<ValueId> repacked_loads;
};

inline constexpr int kWarpRows = 16;

/// Each warp has 16 rows, and runs the stages on its own accumulators. The dimensions are column, row and head.
struct AttentionSchedule {
  Key loop = Key::portable;
  int rows = 0;
  int keys = 0;
  int columns = 0;  ///< padded
  std::int64_t band = 1;
  int loop_bytes = 0;
  int stages = 0;  ///< of keys and of values, in the Hopper loop
  int query_stages = 0;
  bool pipelined = false;
  int registers = 0;
  int loader_registers = 0;
  bool reads_keys_once = false;  ///< and values, which are too large to stay in L2 until the next call
  std::map<Role, int> runs{};    ///< the elements that one copy of the portable loop moves

  [[nodiscard]] int tile_rows(Role operand) const { return has_rows(operand) ? rows : keys; }
};

/// Not a kernel's source: its dimensions are those of a main loop's formulas, in the tensor cores' registers.
struct FormulaLayout {};

/// How a warp stores results from a tensor core's layout; see templates/fusechain/stages/turned_store.cuh.
struct TurnedStore {
  std::vector<Tiling> tilings;  ///< of one round, over the warp's lanes
  std::vector<int> units;       ///< of each dimension, in the warp's buffer
  int round_slots = 1;
  int written_run = 1;
  int buffer_bytes = 0;
};

struct Schedule {
  Words name;
  double microseconds = 0;  ///< the cost model's estimate, with what a split or a repack adds in other launches
  double other_launch_microseconds = 0;  ///< that part of it, for a product of exact shapes

  std::vector<Dimension> dims;
  std::vector<Scope> scopes;  ///< of each reduction
  AxisSet across = 0;         ///< of the dimensions along which clusters or the grid merge states
  int register_steps = 0;
  int shared_steps = 0;
  std::map<int, TurnedStore> turned_stores;  ///< by position in `Kernel::stores`
  std::variant<StreamSchedule, ProductSchedule, AttentionSchedule, FormulaLayout> source;

  std::int64_t blocks = 1;
  int threads = 1;
  int cluster_size = 1;
  int blocks_per_sm = 1;  ///< what the compiler must leave room for
  int shared_bytes = 0;
  int crew_bytes = 0;                       ///< of each crew's scratch memory
  int turning_offset = 0;                   ///< of the buffers of turned stores, which all share them
  std::vector<int> scratch_offsets;         ///< of each reduction
  std::map<ValueId, int> resident_offsets;  ///< of each load that waits on the chip between stages

  /// Null for the other kinds of source.
  StreamSchedule* stream() { return std::get_if<StreamSchedule>(&source); }
  ProductSchedule* product() { return std::get_if<ProductSchedule>(&source); }
  [[nodiscard]] const StreamSchedule* stream() const { return std::get_if<StreamSchedule>(&source); }
  [[nodiscard]] const ProductSchedule* product() const { return std::get_if<ProductSchedule>(&source); }
  [[nodiscard]] const AttentionSchedule* attention() const { return std::get_if<AttentionSchedule>(&source); }
  /// How many sets of threads in a block run the stages, each on tiles of its own.
  [[nodiscard]] int crews() const {
    return product() != nullptr ? product()->crews() : attention() != nullptr ? attention()->rows / kWarpRows : 1;
  }
  /// Whether the stages keep the layout of a product's accumulators.
  [[nodiscard]] bool is_unstaged() const { return product() != nullptr && product()->planar() != nullptr; }
  /// Whether its threads have the layout of a warp's accumulators, and mask whatever lies past an extent.
  [[nodiscard]] bool has_accumulator_layout() const {
    return attention() != nullptr || std::holds_alternative<FormulaLayout>(source);
  }
  [[nodiscard]] bool replaces() const { return stream() != nullptr && stream()->replaces; }
  [[nodiscard]] bool is_sliding() const { return stream() != nullptr && stream()->sliding; }
  [[nodiscard]] const Affine* skew() const {
    return stream() != nullptr && stream()->skew ? &*stream()->skew : nullptr;
  }
};

inline Schedule formula_layout(std::vector<Dimension> dims) {
  Schedule layout;
  layout.dims = std::move(dims);
  layout.source = FormulaLayout{};
  return layout;
}

/// What the schedulers answer for a kernel.
struct Candidates {
  std::vector<Schedule> found;
  std::map<Key, std::string> refusals;  ///< for a word, why no schedule could have it; void if one that was found does
  std::string cause_of_copy;            ///< why the Hopper loop has an operand repacked, if the user can avoid that

  /// The first reason for a word stands.
  std::nullopt_t refuse(Key word, std::string_view reason) {
    refusals.try_emplace(word, reason);
    return std::nullopt;
  }
};

struct ScheduledKernel {
  Kernel kernel;
  Schedule schedule;
  /// The mailboxes of each grid-wide reduction, as an offset into one zeroed buffer.
  std::optional<BufferId> mail;
  std::vector<std::int64_t> mail_offsets;
};

}  // namespace fusechain::plan
