// What the schedulers of the main loops share: the stages, the order of tiles, and the estimate.
#pragma once

#include <functional>
#include <vector>

#include "plan/schedule/product/epilogue.hpp"
#include "plan/schedule/samples.hpp"

namespace fusechain::plan {

/// The two warpgroups of an sm_90 loop that multiply and run the stages, and those with the loaders' warpgroup.
inline constexpr int kConsumerThreads = 256;
inline constexpr int kWarpgroupLoopThreads = kConsumerThreads + 128;

/// What a main loop and the stages take for each of an SM's `tiles`.
using TileTime = std::function<double(double tiles)>;
/// The same for a kernel, or one of its samples, and a schedule.
using TilePrice = std::function<TileTime(const Kernel&, const Schedule&)>;

/// Sorts the axes into rows, columns, batch and depth, each in the order that memory has them. `first` stands for the
/// product's first operand.
ProductSchedule sides_of(const Kernel& kernel, const Access& first, bool swapped = false);

class ProductSearch : public Candidates {
 public:
  ProductSearch(const Kernel& kernel, const Options& options)
      : kernel(kernel), options(options), gpu(timings_of(options.target)) {}

  /// Whether the sm_90 loops can run at all. If not, they are refused.
  bool check_wgmma();
  std::nullopt_t refuse_patches(std::string_view reason) {
    refuse(Key::patch, reason);
    return refuse(Key::planar, reason);
  }
  /// Whether a block has room for the stages to have this many threads of their own.
  [[nodiscard]] bool may_pipeline(int stage_threads) const {
    return kWarpgroupLoopThreads + stage_threads <= options.target.max_threads_per_block;
  }

  [[nodiscard]] bool outgrows_l2(const FactorSchedule& factor) const {
    return 2 * kernel.bytes(factor.access) * factor.siblings > options.target.l2_bytes;
  }

  /// Lays the stages out over the product's tile, with and without an exchange where that makes a difference.
  void for_each_epilogue(const ProductSchedule& product, StageBudget budget,
                         const std::function<void(Schedule&, const StageCost&)>& visit) const;

  /// Lays out an sm_90 loop's shared memory: a ring of up to `most_stages`, which the staged tile overlaps where it
  /// must, its barriers, `own_bytes` for the loop, and scratch. Returns where those own bytes start; none if it does
  /// not fit.
  std::optional<int> place_ring(Schedule& schedule, Ring& ring, int stage_bytes, int most_stages, int own_bytes) const;

  /// Chooses the grid, and keeps the schedule as a candidate if there is one. `words` go into its name, and
  /// `wasted_bytes` is what device memory moves for the stages beyond the size of their accesses.
  bool offer(Schedule& schedule, const Words& words, const TilePrice& price, double wasted_bytes = 0);

  /// For a ring that takes `steps` of `step_microseconds`, where no warps gather.
  [[nodiscard]] TileTime tile_time(const Schedule& schedule, const StageCost& stages,
                                   const Timings::EpilogueWeights& weights, std::int64_t steps,
                                   double step_microseconds) const;
  /// What shared memory takes to write, or to read, a staged tile once.
  [[nodiscard]] double staging_microseconds(const ProductSchedule& product) const;
  /// The tiles of a convolution may store short or scattered pieces of rows.
  [[nodiscard]] double wasted_bytes(const Schedule& schedule) const;

  const Kernel& kernel;
  const Options& options;
  const Timings& gpu;

 private:
  bool place_tiles(Schedule& schedule) const;
  [[nodiscard]] double later_microseconds(const Schedule& schedule) const;
  [[nodiscard]] double operand_traffic(const Schedule& schedule) const;
  [[nodiscard]] double cluster_microseconds(const Schedule& schedule) const;
  [[nodiscard]] double microseconds(const Schedule& schedule, const TileTime& tile, double wasted_bytes) const;
  [[nodiscard]] double over_samples(const Schedule& schedule, const TilePrice& price, double wasted_bytes) const;

  const std::vector<Kernel> samples_ = samples_of(kernel);
};

/// With the product's operands in their own order, or `swapped`.
void search_portable(ProductSearch& search, bool swapped);
void search_hopper(ProductSearch& search, bool swapped, bool may_copy_input);

}  // namespace fusechain::plan
