// Decides which ways to compute a region are worth timing: first each form and kind of schedule, and then, for each
// long launch of the fastest so far, the candidates that follow it in the cost model's order.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include <fusechain/tuning.hpp>

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::api {

/// Gives the microseconds of each plan.
using Timer = std::function<std::vector<double>(std::span<const plan::Plan* const>)>;

/// It has no trials if the region has no launch, or no plan of its own.
Tuning search(const ir::Graph& region, const plan::Options& options, const Timer& timer);

}  // namespace fusechain::api
