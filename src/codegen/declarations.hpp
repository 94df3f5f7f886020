#pragma once

#include "codegen/text.hpp"
#include "plan/schedule/schedule.hpp"

namespace fusechain::codegen {

/// Writes the structs that bake a kernel's shapes in: its layout, its product, its accesses and its groups.
void write_declarations(Writer& out, const plan::ScheduledKernel& scheduled);

}  // namespace fusechain::codegen
