#pragma once

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// Lets each product choose how it is computed, cuts the graph into kernels, schedules each and joins them in a plan.
Plan make_plan(const ir::Graph& written, const Options& options);

}  // namespace fusechain::plan
