// Cutting one graph, as it stands, into scheduled kernels.
#pragma once

#include <optional>

#include "plan/planner.hpp"

namespace fusechain::plan {

/// Whether a product's kernel takes every reduction that it can, or leaves the last to a later launch where it has
/// to store as many values either way.
enum class Statistics : std::uint8_t { fused, last_deferred };

/// Each Reduce or Contract that no kernel has taken yet starts one, in order; then pointwise kernels write the sinks
/// that are left. None if a repeated product cannot sum in the order of its original.
std::optional<Plan> partition(const ir::Graph& graph, const Options& options, Statistics statistics);

}  // namespace fusechain::plan
