// Deciding which buffers may share memory, once the steps are known.
#pragma once

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// Gives the workspace buffers their offsets. Those that no step has alive together may overlap.
void lay_out_workspace(Plan& plan);

/// Lists the outputs that may be bound to the same memory as an input.
void find_in_place_pairs(const ir::Graph& graph, Plan& plan);

}  // namespace fusechain::plan
