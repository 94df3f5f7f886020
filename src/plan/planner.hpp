#pragma once

#include <functional>
#include <string>

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// Gives the schedule words for a region, in place of those of the options. It is asked once for each structure.
using Advisor = std::function<std::string(const ir::Graph& region, const std::string& structure)>;

/// Lets each product choose how it is computed, cuts the graph into kernels, schedules each and joins them in a plan.
Plan make_plan(const ir::Graph& written, const Options& options, const Advisor& advisor = {});

}  // namespace fusechain::plan
