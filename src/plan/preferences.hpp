// Which values of an extent that varies are worth a plan of their own.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::plan {

/// The least and the most of the values that may share a plan with this one.
std::pair<std::int64_t, std::int64_t> widest_range(std::int64_t value);

/// Constraints that no kernel needs, but that would make the graph's plan faster.
std::vector<ir::Constraint> preferred_constraints(const ir::Graph& graph);

}  // namespace fusechain::plan
