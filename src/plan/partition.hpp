// Cutting one graph, as it stands, into scheduled kernels.
#pragma once

#include <optional>

#include "plan/planner.hpp"

namespace fusechain::plan {

/// Each Reduce or Contract that no kernel has taken yet starts one, in order; then pointwise kernels write the sinks
/// that are left. None if a repeated product cannot sum in the order of its original.
std::optional<Plan> partition(const ir::Graph& graph, const Options& options);

}  // namespace fusechain::plan
