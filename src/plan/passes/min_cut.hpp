// The cheapest set of nodes that separates two others in a directed graph.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

namespace fusechain::plan {

struct CutNode {
  static constexpr std::int64_t kUncuttable = std::numeric_limits<std::int64_t>::max() / 2;

  std::int64_t cost = kUncuttable;
  std::vector<int> next{};
  bool is_start = false;
  bool is_end = false;  ///< it must be cuttable
};

/// The nodes that every path from a start to an end passes, ascending. Of equally cheap sets, the nearest to the
/// starts.
std::vector<int> min_cut(const std::vector<CutNode>& nodes);

}  // namespace fusechain::plan
