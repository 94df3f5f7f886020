// The launches that copy an operand into the form that a later one needs: that of TMA and wgmma for a product, and the
// order of its threads for a stream.
#pragma once

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// The elements from one row of a copy to the next: K, in whole lines.
std::int64_t repacked_pitch(const ProductSchedule& product);

/// The elements of a copy of `factor`: K fastest, then rows, planes and batch.
std::int64_t repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor);

/// Points `factor` at `copy` and returns the kernel that fills it.
Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, const Array& copy);

/// The small loads that vary along `dim` and other axes too, but do not have `dim` fastest.
std::vector<ValueId> scattered_loads(const Kernel& kernel, const Dimension& dim);

/// The type and size of a copy of that load.
Array repacked_array(const Kernel& kernel, ValueId load);

/// Points `load` at `copy`, which has `dim` fastest, and returns the kernel that fills it.
Kernel repack(Kernel& kernel, ValueId load, const Dimension& dim, const Array& copy);

}  // namespace fusechain::plan
