#pragma once

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// Plans the graph and those of its rewrites that apply, and keeps the plan with the lowest estimate.
Plan make_plan(const ir::Graph& graph, const Options& options);

}  // namespace fusechain::plan
