// Deciding which buffers may share memory, once the steps are known.
#pragma once

#include "ir/graph.hpp"
#include "plan/plan.hpp"

namespace fusechain::plan {

/// Gives the workspace buffers their offsets. Those that no step has alive together may overlap.
void lay_out_workspace(Plan& plan);

/// Lists the outputs that may be bound to the same memory as an input.
void find_in_place_pairs(const ir::Graph& graph, Plan& plan);

/// Where a launch turns an intermediate into an output element by element, keeps that intermediate in the output's
/// memory instead of the workspace. Outputs that may replace an input stay out of it, so `find_in_place_pairs` comes
/// first.
void borrow_outputs(Plan& plan);

}  // namespace fusechain::plan
