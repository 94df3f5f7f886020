// How each main loop computes the tiles of a product.
#pragma once

#include <array>
#include <functional>
#include <numeric>
#include <optional>
#include <utility>
#include <variant>
#include <vector>

#include "plan/kernel/kernel.hpp"
#include "plan/schedule/words.hpp"

namespace fusechain::plan {

/// TMA and wgmma take operands in lines of this many bytes.
inline constexpr int kLineBytes = 128;
/// A patch holds a pixel's channels in cells of this many bytes.
inline constexpr int kCellBytes = 16;

/// How windows move along one dimension of an image.
struct Slide {
  Size extent = 1;
  Size pitch;  ///< in elements, from one pixel to the next
  Size outputs = 1;
  std::int64_t taps = 1;
  std::int64_t start = 0;  ///< of the first window; negative with padding
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
};

/// A channels-last image as a matrix, with a row for each window. Its K runs over the channels of one tap after
/// another.
struct Im2col {
  Size offset{};  ///< of pixel 0 and channel 0
  std::int64_t channels = 1;
  std::array<Slide, 4> slides{};  ///< fastest first, like the axes below
  std::vector<int> rows;
  std::vector<int> depth;
  bool is_summed = false;  ///< whether the rows and K have changed places
};

/// How TMA fetches an operand.
struct Boxes {
  int rows = 0;
  bool may_lie_past_end = false;   ///< wholly
  bool ready_early = false;        ///< worth fetching into L2 while the launch before still runs
  bool read_once = false;          ///< by one block or a few at a time, and too large to stay in L2 until the next call
  bool needs_joint_start = false;  ///< for `read_once` to hold, since several blocks read each line
  std::optional<Im2col> im2col = std::nullopt;  ///< where TMA unfolds it
};

/// How a main loop reads one operand.
struct FactorSchedule {
  Access access;
  std::vector<int> rows;  ///< the axes of its side, fastest first
  bool k_major = true;
  bool repacked = false;  ///< an earlier launch copies it into a form that TMA and wgmma take
  int planes = 1;         ///< two where that launch also splits it
  std::optional<Boxes> boxes = std::nullopt;
  /// Of a prologue's source: how many terms one element gives, and how many lines of B go with one of its own.
  int packed = 1;
  int lines_of_b = 1;
  int siblings = 1;  ///< the arrays of this shape that the loop multiplies side by side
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
  bool is_planar = false;  ///< whether each cell has a plane of all the pixels
  int cells = 1;           ///< of a pixel
  int teams = 1;           ///< of gatherers
  int copies = 0;          ///< in the ring
  int offset = 0;          ///< of the ring, in shared memory
  int bytes = 0;           ///< of the ring with its table and barriers

  [[nodiscard]] std::int64_t pixels() const { return point_count(axes, set_of(pixel_axes)); }
};

struct PortableLoop {
  static constexpr Key kWord = Key::portable;
  static constexpr int queued_tiles = 0;
  int warp_rows = 1;
  int step_bytes = 0;                ///< of K
  std::array<int, 2> runs = {1, 1};  ///< the elements that one copy moves, of A and of B
};

/// What the sm_90 loops keep in shared memory beside their stages.
struct Ring {
  int staging_offset = 0;
  int barrier_offset = 0;
  int queued_tiles = 0;  ///< staged copies, where the stages run in warps of their own
};

struct HopperLoop : Ring {
  static constexpr Key kWord = Key::hopper;
};

/// A loop whose loaders gather patches of A, and fetch B with TMA.
struct GatheringLoop : Ring {
  Patch patch;
  bool keeps_weights = false;  ///< whether it fetches B once, for all its tiles

  /// Otherwise one of the loaders' warps is busy with B.
  [[nodiscard]] int gathering_warps() const { return keeps_weights ? 4 : 3; }
};

struct PatchLoop : GatheringLoop {
  static constexpr Key kWord = Key::patch;
};

/// Its instructions take the filters as their rows, and its stages keep that layout.
struct PlanarLoop : GatheringLoop {
  static constexpr Key kWord = Key::planar;
  int run = 0;  ///< the pixels of one instruction
  int crews = 1;
  int crew_columns = 1;  ///< two where the crews take adjacent tiles, and share their rows
};

struct ProductSchedule {
  std::variant<PortableLoop, HopperLoop, PatchLoop, PlanarLoop> loop;
  bool swapped = false;  ///< whether `a` is the product's second operand
  FactorSchedule a;      ///< supplies the rows
  FactorSchedule b;
  std::vector<int> depth;  ///< fastest first
  std::vector<int> batch;
  Size depth_extent = 1;  ///< with the padding that a patch loop adds
  int rows = 0;
  int columns = 0;
  int stages = 0;
  int cluster_rows = 1;
  int cluster_columns = 1;
  int parts = 1;  ///< of K; if several, each block of a cluster multiplies one of them for all the cluster's rows
  std::int64_t wave = 1;  ///< the tiles in flight, of which those that a cluster or two crews share count as one
  std::int64_t band = 1;
  bool starts_cold = false;  ///< whether no earlier tile of the block has fetched even the small operands of the stages
  bool transposed = false;
  int pitch = 0;
  int staged_run = 1;
  int staged_bytes = 0;  ///< of one copy, with all its siblings

  [[nodiscard]] Key loop_word() const {
    return std::visit([](const auto& each) { return each.kWord; }, loop);
  }
  /// Null for the other loops.
  [[nodiscard]] const PlanarLoop* planar() const { return std::get_if<PlanarLoop>(&loop); }
  [[nodiscard]] const GatheringLoop* gathering_loop() const {
    if (planar() != nullptr) return planar();
    return std::get_if<PatchLoop>(&loop);
  }
  [[nodiscard]] GatheringLoop* gathering_loop() {
    return const_cast<GatheringLoop*>(std::as_const(*this).gathering_loop());
  }
  [[nodiscard]] const Patch* patch() const { return gathering_loop() != nullptr ? &gathering_loop()->patch : nullptr; }
  [[nodiscard]] int crews() const { return planar() != nullptr ? planar()->crews : 1; }
  [[nodiscard]] int crew_columns() const { return planar() != nullptr ? planar()->crew_columns : 1; }
  [[nodiscard]] int siblings() const { return a.siblings * b.siblings; }
  [[nodiscard]] int multiplied_rows() const { return rows * parts; }
  /// The blocks that take turns at fetching B.
  [[nodiscard]] int sharers_of_b() const { return cluster_rows / parts; }
  [[nodiscard]] int columns_together() const { return cluster_columns * crew_columns(); }
  [[nodiscard]] int queued_tiles() const {
    return std::visit([](const auto& each) { return each.queued_tiles; }, loop);
  }
  /// The N of the loop's wgmma instructions; zero if it has none.
  [[nodiscard]] int instruction_width() const {
    if (planar() != nullptr) return planar()->run;
    if (loop_word() != Key::hopper) return patch() != nullptr ? phase_columns() : 0;
    const int width = columns * b.siblings;
    return size_of(b.access.array.dtype) == 1 && width > 128 ? width / 2 : width;
  }
  /// The columns of one phase of a loop that gathers.
  [[nodiscard]] int phase_columns() const { return columns / static_cast<int>(patch()->windows.phases.size()); }
  [[nodiscard]] int weight_stage_bytes() const { return phase_columns() * b.planes * kLineBytes; }
};

}  // namespace fusechain::plan
