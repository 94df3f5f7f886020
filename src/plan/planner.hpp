#pragma once

#include <string>

#include <fusechain/matmul_mode.hpp>
#include <fusechain/target.hpp>

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// The alignment, in bytes, that `Options::aligned` promises.
inline constexpr int kVectorBytes = 16;

struct Options {
  Target target;
  MatmulMode matmul = MatmulMode::split;
  /// Whether every input and output starts at a multiple of kVectorBytes, and not just of its element size.
  bool aligned = true;
  /// Whether launches may need all their blocks, or a whole cluster, to be resident at once.
  bool co_resident = true;
  /// Words, separated by spaces. A kernel takes the best candidate whose name has all of them, if there is one.
  /// The word "split-k", "streamed", "deferred", "applied-later" or "recomputed" instead forces that plan, where it
  /// applies.
  std::string schedule;
};

/// Plans the graph and those of its rewrites that apply, and keeps the plan with the lowest estimate.
Plan make_plan(const ir::Graph& graph, const Options& options);

}  // namespace fusechain::plan
