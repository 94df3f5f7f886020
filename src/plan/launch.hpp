// Turning a scheduled kernel into a step of the plan.
#pragma once

#include "plan/plan.hpp"
#include "plan/schedule.hpp"

namespace fusechain::plan {

/// Fills in the arguments and whatever of `info` follows from the schedule. A product's two operands come first.
Launch make_launch(ScheduledKernel scheduled, LaunchInfo info);

/// Whether the kernel's operands are float32 numbers that Hopper multiplies in split form.
bool has_split_planes(const Kernel& kernel, const Schedule& schedule);

/// The elements of a repacked copy of `factor`: K fastest in lines of 128 bytes, then rows, planes and batch.
std::int64_t repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor,
                               int planes);

/// Points `factor` at `copy` and returns the kernel that fills it, with two planes in split form.
Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, int planes,
              const Array& copy);

}  // namespace fusechain::plan
