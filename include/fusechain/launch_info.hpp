#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace fusechain {

/// One kernel launch of a program, as `explain` reports it.
struct LaunchInfo {
  std::string family;                  ///< "pointwise", "reduce", "contract" or "attention"
  std::string schedule;                ///< the chosen candidate, in words that the `schedule` option accepts
  std::vector<std::string> operators;  ///< the chain's operators that it computes, wholly or in part
  /// For each statistic, where its group waits: "thread", "warp", "block", "cluster" or "grid", or "split" where
  /// partial results go to the next launch.
  std::vector<std::string> residency;
  std::vector<std::string> cuts;          ///< why the operators that follow are not part of it
  std::vector<std::string> alternatives;  ///< every candidate, in the cost model's order

  std::int64_t blocks = 1;            ///< in the grid
  int threads = 1;                    ///< in a block
  int cluster_size = 1;               ///< blocks in a cluster
  int shared_bytes = 0;               ///< dynamic shared memory of a block
  bool cooperative = false;           ///< all its blocks are resident at once
  std::int64_t bytes_moved = 0;       ///< counting each tensor once
  std::int64_t flops = 0;             ///< of its product, if it has one
  bool overlaps_previous = false;     ///< it may start, and set itself up, while the launch before it ends
  double estimated_microseconds = 0;  ///< the cost model's figure, good for ranking and no more
  /// "SCHEDULE: REASON" for the runner-up, for the best of each other kind of schedule, and for each kind that cannot
  /// run.
  std::vector<std::string> passed_over{};
};

}  // namespace fusechain
