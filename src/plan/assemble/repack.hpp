// The launches that copy an operand of a product into the form that TMA and wgmma need.
#pragma once

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// The elements from one row of a copy to the next: K, in whole lines.
std::int64_t repacked_pitch(const ProductSchedule& product);

/// The elements of a copy of `factor`: K fastest, then rows, planes and batch.
std::int64_t repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor);

/// Points `factor` at `copy` and returns the kernel that fills it.
Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, const Array& copy);

}  // namespace fusechain::plan
