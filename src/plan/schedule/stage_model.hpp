// What the stages of a kernel cost under a tiling.
#pragma once

#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "plan/schedule/dimensions.hpp"
#include "plan/schedule/gpus.hpp"

namespace fusechain::plan {

/// Near the largest term when one dominates, and above it when they are close and so cannot overlap perfectly.
double overlapped(std::initializer_list<double> times);

/// For one block and one tile.
struct StageCost {
  double issue_microseconds = 0;     ///< of the SM's four schedulers
  double transfer_microseconds = 0;  ///< of the SM's path to L2
  double staged_microseconds = 0;    ///< of shared memory, for reading a staged tile or turning results
  double merge_microseconds = 0;     ///< spent waiting at barriers and for other blocks
  int registers = 0;                 ///< per thread, on the generous side
  bool has_long_functions = false;   ///< of each element, which have temporaries
};

/// Analyses a kernel once, for all schedules that share `prototype`'s dimensions, vectors and skew.
class StageModel {
 public:
  StageModel(const Kernel& kernel, const Schedule& prototype, const Timings& timings);

  [[nodiscard]] StageCost cost(const Schedule& schedule) const;
  /// What device memory moves, with short segments counted at what they cost rather than what they hold. Unless
  /// `stores_here`, a later launch makes the stores, in a layout of its own.
  [[nodiscard]] double memory_bytes(const Schedule& schedule, bool stores_here) const;
  /// The size of what the small loads read, and how much of that all threads together read in one tile.
  [[nodiscard]] std::pair<double, double> parameter_bytes(const Schedule& schedule) const;
  /// Whether a small load has other elements in each slot of each step.
  [[nodiscard]] bool steps_through_parameters(const Schedule& schedule) const;
  /// The bytes that one thread's bulk loads fetch in one step.
  [[nodiscard]] int chunk_bytes(const Schedule& schedule) const;

  /// A large load that several stages read.
  struct Reread {
    ValueId value;
    int chunk_bytes;
    int passes;
    std::int64_t bytes;
  };
  [[nodiscard]] std::vector<Reread> rereads(const Schedule& schedule) const;

 private:
  struct Transfer {
    const Access* access;
    std::optional<ValueId> load;  // none for a store
    AxisSet varies;
    Run run;
    int passes;
    bool bulk;
    std::int64_t bytes;
    std::int64_t contiguous;                           // coordinates of dimension `run.along`
    int divisions;                                     // that one address takes
    double fetched_share;                              // of its runs, where neighbouring windows have some in common
    bool misaligned;                                   // whether its segments start within sectors
    Affine offset;                                     // the typical one
    std::shared_ptr<const Schedule> turned = nullptr;  // the layout of one round, if it is a turned store
  };

  [[nodiscard]] static std::int64_t run_count(const Schedule& schedule, const Transfer& transfer);
  [[nodiscard]] double transfer_cycles(const Schedule& schedule, const Transfer& transfer) const;
  /// Adds the times of a turned store to `cost`, and returns its instructions.
  double add_turned(const Schedule& schedule, const Transfer& transfer, StageCost& cost) const;
  [[nodiscard]] double memory_overhead(const Schedule& schedule, const Transfer& transfer) const;

  const Kernel& kernel_;
  const Timings& gpu_;
  std::vector<Transfer> transfers_;
  /// Instructions per element in functions that take several, and so have temporaries.
  double long_functions_ = 0;
  int product_passes_ = 0;
  /// Instructions per element, by what the values vary over and how many stages use them.
  std::map<std::pair<AxisSet, int>, double> arithmetic_;
};

}  // namespace fusechain::plan
