// Scheduled kernels become a plan: the launches that prepare their operands, their arguments, and the memory they
// share.
#pragma once

#include "plan/fuse/partition.hpp"

namespace fusechain::plan {

Plan assemble(const ir::Graph& graph, Partition partition, Ranker& ranker);

/// Fills in the arguments and whatever of `info` follows from the schedule. A product's two operands come first.
Launch make_launch(ScheduledKernel scheduled, LaunchInfo info);

/// Gives the workspace buffers their offsets. Those that no step has alive together may overlap.
void lay_out_workspace(Plan& plan);

/// Lists the outputs that may be bound to the same memory as an input.
void find_in_place_pairs(const ir::Graph& graph, Plan& plan);

/// Where a launch turns an intermediate into an output element by element, keeps that intermediate in the output's
/// memory instead of the workspace. Outputs that may replace an input stay out of it, so `find_in_place_pairs` comes
/// first.
void borrow_outputs(Plan& plan);

/// The elements from one row of a copy to the next: K, in whole lines.
std::int64_t repacked_pitch(const ProductSchedule& product);

/// The elements of a copy of `factor`: K fastest, then rows, planes and batch.
Size repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor);

/// Points `factor` at `copy` and returns the kernel that fills it.
Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, const Array& copy);

/// Of its steps.
double estimated_microseconds(const Plan& plan, const Target& target);

}  // namespace fusechain::plan
