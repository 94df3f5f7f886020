#pragma once

#include <string>
#include <vector>

namespace fusechain {

/// One way to compute a part of a chain, as tuning has timed it.
struct TuningTrial {
  std::string schedule;               ///< the words of the `schedule` option that ask for it; none for the default
  std::vector<std::string> launches;  ///< the schedule that each launch then has
  double estimated_microseconds = 0;  ///< by the cost model
  double microseconds = 0;            ///< on the GPU
};

/// What tuning has found for a product and what follows it, or for the part of a chain that follows no product.
struct Tuning {
  std::vector<std::string> operators;
  std::vector<TuningTrial> trials;  ///< the cost model's own choice comes first
  int chosen = 0;                   ///< a position in `trials`
};

}  // namespace fusechain
