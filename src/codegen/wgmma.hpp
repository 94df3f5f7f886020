#pragma once

#include "codegen/text.hpp"

namespace fusechain::codegen {

/// Defines the instruction of this width; see FC_WGMMA_WIDTH in templates/fusechain/primitives/wgmma.cuh.
void write_wgmma(Writer& out, int width);

}  // namespace fusechain::codegen
