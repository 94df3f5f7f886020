// How a kernel runs: its axes grouped into dimensions, and those spread over registers, threads, steps and blocks.
// templates/fusechain/core/layout.cuh is the device's view of the same numbers.
#pragma once

#include <array>
#include <functional>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "plan/kernel/kernel.hpp"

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

/// TMA and wgmma take operands in lines of this many bytes.
inline constexpr int kLineBytes = 128;
/// A patch holds a pixel's channels in cells of this many bytes.
inline constexpr int kCellBytes = 16;

enum class MainLoop : std::uint8_t { portable, hopper, patch };

constexpr std::string_view to_string(MainLoop loop) {
  return loop == MainLoop::portable ? "portable" : loop == MainLoop::hopper ? "hopper" : "patch";
}

/// How windows move along one dimension of an image.
struct Slide {
  std::int64_t extent = 1;
  std::int64_t pitch = 0;  ///< in elements, from one pixel to the next
  std::int64_t outputs = 1;
  std::int64_t taps = 1;
  std::int64_t start = 0;  ///< of the first window; negative with padding
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
};

/// A channels-last image as a matrix, with a row for each window.
struct Im2col {
  std::int64_t offset = 0;  ///< of pixel 0 and channel 0
  std::int64_t channels = 1;
  std::array<Slide, 4> slides;  ///< fastest first
  std::vector<int> rows;        ///< the axes of the outputs, in that order
  std::vector<int> depth;       ///< that of the channels, and then those of the taps
};

/// How a main loop reads one operand.
struct FactorSchedule {
  Access access;
  std::vector<int> rows;  ///< the axes of its side, fastest first
  bool k_major = true;
  int run = 1;       ///< portable: elements per copy
  int box_rows = 0;  ///< rows per TMA box, or zero where TMA does not read it

  bool ready_early = false;                     ///< worth fetching into L2 while the launch before still runs
  bool read_once = false;                       ///< by one block, and too large to stay in L2 until the next call
  bool repacked = false;                        ///< an earlier launch copies it into a form that TMA and wgmma take
  int planes = 1;                               ///< two where that launch also splits it
  std::optional<Im2col> im2col = std::nullopt;  ///< where TMA unfolds it
};

/// The outputs of a transposed convolution that have one position within a stride, and so the same taps.
struct Phase {
  std::vector<std::int64_t> coordinates;  ///< along `Windows::phase_axes`
  std::vector<std::int64_t> first_taps;   ///< along `Windows::tap_axes`
  std::vector<std::int64_t> tap_counts;
  bool has_weights = true;  ///< not where a stride is longer than the kernel

  [[nodiscard]] std::int64_t taps() const {
    return std::accumulate(tap_counts.begin(), tap_counts.end(), std::int64_t{has_weights ? 1 : 0},
                           std::multiplies<>());
  }
};

/// A product's first operand, seen as windows that slide over pixels of several channels.
struct Windows {
  std::vector<Sweep> sweeps;  ///< of the dimensions that pixels differ in, fastest first
  Access origin;              ///< of pixel 0 and channel 0
  std::optional<int> channel_axis;
  std::int64_t channels = 1;
  std::int64_t channel_stride = 0;
  std::vector<int> tap_axes;    ///< the rest of K
  std::vector<int> phase_axes;  ///< the columns that decide which taps have a weight
  std::vector<Phase> phases;
  /// Where phases are too many for one tile, those axes of them that go from tile to tile, and the bounds on their
  /// taps. A patch holds zeros for the taps that its tile lacks.
  std::vector<int> outer_phase_axes;
  Bounds outer_taps;
};

/// What a tile's windows touch of the input; see templates/fusechain/sources/product/patch/patch.cuh.
struct Patch {
  Windows windows;
  /// The kernel's axes, those of the rows cut down to one tile, and then one per sweep for the patch itself.
  Axes axes;
  std::vector<int> pixel_axes;
  /// Of a pixel's channel 0, where the kernel's axes are at a tile's corner.
  Access access;
  /// The number in the patch of the pixel that a row and a tap meet at.
  Affine pixel;
  int pixel_run = 1;
  int channel_run = 1;
  int interleave = 1;
  int cells = 1;   ///< of a pixel
  int copies = 0;  ///< in the ring
  int offset = 0;  ///< of the ring, in shared memory
  int bytes = 0;   ///< of the ring with its table and barriers

  [[nodiscard]] std::int64_t pixels() const { return point_count(axes, set_of(pixel_axes)); }
};

struct ProductSchedule {
  MainLoop loop = MainLoop::portable;
  FactorSchedule a;  ///< supplies the rows; may be either operand of the product
  FactorSchedule b;
  std::vector<int> depth;  ///< fastest first
  std::vector<int> batch;
  std::int64_t depth_extent = 1;  ///< with the padding that a patch loop adds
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
  int staged_bytes = 0;    ///< of one copy
  int barrier_offset = 0;  ///< sm_90
  std::optional<Patch> patch;
  int queued_tiles = 0;        ///< staged copies, where a patch loop runs its stages in warps of their own
  bool keeps_weights = false;  ///< whether a patch loop fetches B once, for all its tiles

  /// The columns of one phase of a patch loop.
  [[nodiscard]] int phase_columns() const { return columns / static_cast<int>(patch.value().windows.phases.size()); }
};

struct Schedule {
  std::string name;
  double microseconds = 0;  ///< the cost model's estimate, with what a split adds in later launches

  std::vector<Dimension> dims;
  /// The offsets of the access whose alignment shifts dimension 0, if that is skewed.
  std::optional<Affine> skew;
  std::vector<Scope> scopes;  ///< of each reduction
  AxisSet across = 0;         ///< of the dimensions along which clusters or the grid merge states
  int register_steps = 0;
  int shared_steps = 0;
  int teams = 0;             ///< of a grid-resident stream
  int prefetched_steps = 0;  ///< of its next tile, while a grid-resident block waits

  bool sliding = false;    ///< whether a thread holds whole windows of neighbouring outputs
  bool backwards = false;  ///< whether a stream starts with its last block
  /// The small loads of a stream that an earlier launch copies, with dimension 0 fastest.
  std::vector<ValueId> repacked_loads;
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
