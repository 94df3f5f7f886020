#pragma once

#include <vector>

#include "ir/graph.hpp"

namespace fusechain::plan {

/// Constraints on a graph's variables that no plan needs, but under which it would be much faster.
std::vector<ir::Constraint> preferred_constraints(const ir::Graph& graph);

}  // namespace fusechain::plan
