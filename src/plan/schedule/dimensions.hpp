// Grouping a kernel's axes into dimensions, and what follows from a tiling of those. Both schedulers build on this.
#pragma once

#include <functional>
#include <vector>

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// Whether the access is among the kernel's large ones, which decide its speed.
bool is_bulk(const Kernel& kernel, const Access& access);
/// The access whose order in memory the threads should follow; null if the kernel has none.
const Access* principal_access(const Kernel& kernel);
/// `axes` in the order of `function`'s strides, with those that it ignores last.
std::vector<int> in_order_of(const Affine& function, AxisSet axes);

/// Groups `axes` (fastest first) by their role in the kernel's reductions and stores. With `adjacent_only`, only
/// neighbours in the list share a dimension.
std::vector<Dimension> group_axes(const Kernel& kernel, const std::vector<int>& axes, bool adjacent_only);
/// A dimension for each of them.
std::vector<Dimension> separate_axes(const Kernel& kernel, const std::vector<int>& axes);

/// The dimensions of a warp's 16 rows of `width` accumulators: the axes of its columns, its rows and its batch.
std::vector<Dimension> held_dimensions(const Kernel& kernel, const std::array<std::vector<int>, 3>& axes, int width);

/// Whether some reduction sums over the dimension.
bool is_reduced(const Kernel& kernel, const Dimension& dim);
/// Whether a launch has only the blocks that its extent needs along it. Those that share a group are always all there.
bool shrinks(const Kernel& kernel, const Dimension& dim);
/// Whether a stage can loop over it, which it can if no reduction has a result per point of it.
bool can_step(const Kernel& kernel, const Dimension& dim);
/// The dimension with more than one step.
const Dimension* stepped_dimension(const Schedule& schedule);
/// How often a block runs all the stages for one tile.
std::int64_t slice_count(const Schedule& schedule);
/// Whether its states last through all the slices of a stream, and only then are merged.
bool is_carried(const Schedule& schedule, const Reduction& reduction);

/// How many of `dim`'s coordinates in a row, from any multiple of that count, `access` has adjacent in memory.
std::int64_t contiguous_extent(const Kernel& kernel, const Access& access, const Dimension& dim);
/// The longest aligned run of at most `limit` elements, a power of two, that `access` offers along `dim`.
int aligned_run(const Kernel& kernel, const Access& access, const Dimension& dim, int limit);
/// Whether shifting `dim` to the alignment of `skew` aligns runs of `length` elements of `access` too.
bool follows_skew(const Kernel& kernel, const Access& access, const Dimension& dim, const Affine& skew, int length);

/// The slots that one instruction of an access serves.
struct Run {
  int along = 0;
  int length = 1;
  bool uniform = false;   ///< they are one element, not adjacent ones
  bool reversed = false;  ///< the first lies last in memory

  [[nodiscard]] int bytes(const Access& access) const { return (uniform ? 1 : length) * size_of(access.array.dtype); }
};

Run run_of(const Kernel& kernel, const Schedule& schedule, const Access& access);

/// For each run that a thread of a sliding schedule loads, the run that fetches those elements for it, or itself.
std::vector<int> run_sources(const Kernel& kernel, const Schedule& schedule, const Access& load);
/// How many of them are their own source.
int fetch_count(const std::vector<int>& sources);

/// The product of one digit of the tiling, over the dimensions that meet `axes`.
template <class Digit>
std::int64_t product_over(const Schedule& schedule, AxisSet axes, Digit digit) {
  std::int64_t product = 1;
  for (const Dimension& dim : schedule.dims) product *= (dim.set() & axes) != 0 ? std::invoke(digit, dim.tiling) : 1;
  return product;
}

/// Whether a chunk's accesses take one address and constant offsets from it. That pays only with many short runs: in
/// other streams it costs registers and saves no instructions.
inline bool has_constant_offsets(const Schedule& schedule) {
  if (!schedule.product()) return schedule.is_sliding();
  return schedule.product()->patch() ||
         (schedule.product()->loop_word() == Key::hopper && schedule.dims[0].tiling.vector == 1);
}

/// How many elements a thread handles in one step.
int chunk_elements(const Schedule& schedule);
/// How many threads run the stages.
int stage_threads(const Schedule& schedule);

/// What merging one reduction within a block involves.
struct MergeShape {
  int slots;            ///< states per thread
  int lanes;            ///< lanes of a warp that share a group
  int warps;            ///< warps that share a group
  int groups;           ///< groups per block
  std::int64_t blocks;  ///< blocks that share a group
  bool relays = false;  ///< whether a grid-wide merge has too many states for every block to read them all
};

MergeShape merge_shape(const Schedule& schedule, const Reduction& reduction);

/// The schedule as a store sees it, which differs if that is turned.
Schedule as_stored(const Schedule& schedule, int store);
/// What each warp needs for its turned stores.
int turning_bytes(const Schedule& schedule);

/// Gives the reductions and turned stores their scratch memory, from `offset` on, and returns where that ends.
int place_scratch(const Kernel& kernel, Schedule& schedule, int offset);

/// `thread`, `warp`, `block`, `cluster`, `grid` or `split`.
Key residency(const Kernel& kernel, const Schedule& schedule, int reduction);

}  // namespace fusechain::plan
