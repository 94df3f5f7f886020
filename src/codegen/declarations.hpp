#pragma once

#include "codegen/text.hpp"

namespace fusechain::codegen {

/// Writes the structs that bake a kernel's shapes in: its layout, its product, its accesses and its groups.
void write_declarations(Writer& out, const plan::ScheduledKernel& scheduled);

/// Only the layout, and what the kernel's values refer to.
void write_value_declarations(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule);

/// The structs that a main loop takes: `Product`, and its operands `A` and `B`.
void write_product(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule);

}  // namespace fusechain::codegen
