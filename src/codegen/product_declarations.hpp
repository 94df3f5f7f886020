#pragma once

#include "codegen/text.hpp"

namespace fusechain::codegen {

/// The structs that a main loop takes: `Product`, and its operands `A` and `B`.
void write_product(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule);

}  // namespace fusechain::codegen
