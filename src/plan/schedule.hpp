// How a kernel runs: its axes grouped into dimensions, and those spread over registers, threads, steps and blocks.
// templates/fusechain/layout.cuh is the device's view of the same numbers.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "plan/kernel.hpp"

namespace fusechain::plan {

/// A dimension's coordinate is a mixed-radix number with these digits, fastest first.
struct Tiling {
  int vector = 1;
  int threads = 1;
  int repeats = 1;
  int steps = 1;
  int slices = 1;
  std::int64_t blocks = 1;

  [[nodiscard]] int slots() const { return vector * repeats; }
  [[nodiscard]] std::int64_t block_extent() const { return std::int64_t{slots()} * threads * steps * slices; }
};

/// Where a dimension of a product's result comes from: A, B, or both.
enum class Side : std::uint8_t { row, column, batch };

/// Axes that every reduction and store treats alike, flattened into one coordinate.
struct Dimension {
  std::vector<int> axes;  ///< fastest first
  std::int64_t extent = 1;
  Tiling tiling;
  Side side = Side::row;
  /// In a product, what one step along it adds to the row, column or batch number.
  std::int64_t unit = 1;

  [[nodiscard]] AxisSet set() const { return set_of(axes); }
};

/// Which blocks hold one group. `split` leaves their states to the next launch.
enum class Scope : std::uint8_t { block, cluster, grid, split };

/// How a main loop reads one operand.
struct FactorSchedule {
  Access access;
  std::vector<int> rows;  ///< the axes of its side, fastest first
  bool k_major = true;
  int run = 1;       ///< portable: elements per copy
  int box_rows = 0;  ///< Hopper: rows per TMA box

  bool ready_early = false;  ///< Hopper: worth fetching into L2 while the launch before still runs
  bool repacked = false;     ///< Hopper: an earlier launch copies it into a form that TMA and wgmma take
};

struct ProductSchedule {
  bool hopper = false;
  FactorSchedule a;  ///< supplies the rows; may be either operand of the product
  FactorSchedule b;
  std::vector<int> depth;  ///< fastest first
  std::vector<int> batch;
  int rows = 0;
  int columns = 0;
  int stages = 0;
  int warp_rows = 1;  ///< portable
  int cluster_rows = 1;
  int cluster_columns = 1;
  std::int64_t band = 1;
  bool transposed = false;
  int pitch = 0;
  int staged_run = 1;
  int staging_offset = 0;
  int barrier_offset = 0;  ///< Hopper
};

struct Schedule {
  std::string name;
  double microseconds = 0;  ///< the cost model's estimate, with what a split adds in later launches

  std::vector<Dimension> dims;
  /// The offsets of the access whose alignment shifts dimension 0, if that is skewed.
  std::optional<Affine> skew;
  std::vector<Scope> scopes;  ///< of each reduction
  std::optional<int> across;  ///< the dimension along which clusters or the grid merge states
  int register_steps = 0;
  int shared_steps = 0;
  int teams = 0;             ///< of a grid-resident stream
  int prefetched_steps = 0;  ///< of its next tile, while a grid-resident block waits

  bool backwards = false;  ///< whether a stream starts with its last block
  std::optional<ProductSchedule> product;

  std::int64_t blocks = 1;
  int threads = 1;
  int cluster_size = 1;
  int blocks_per_sm = 1;  ///< what the compiler must leave room for
  int shared_bytes = 0;
  std::vector<int> scratch_offsets;         ///< of each reduction
  std::map<ValueId, int> resident_offsets;  ///< of each load that waits on the chip between stages
};

struct ScheduledKernel {
  Kernel kernel;
  Schedule schedule;
  /// The mailboxes of each grid-wide reduction, as an offset into one zeroed buffer.
  std::optional<BufferId> mail;
  std::vector<std::int64_t> mail_offsets;
};

}  // namespace fusechain::plan
