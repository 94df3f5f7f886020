#pragma once

#include "codegen/values.hpp"

namespace fusechain::codegen {

/// Writes the structs that attention's main loop takes. Returns the call of that loop, up to its last argument, which
/// is the stages.
std::string write_attention(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

/// Writes the function that bounds those two values of `formulas` over a box of rows and keys.
void write_judge(Writer& out, const plan::Kernel& formulas, const plan::Schedule& layout,
                 const plan::Attention& attention, const Parameters& parameters, std::optional<plan::ValueId> is_hidden,
                 std::optional<plan::ValueId> is_masked);

}  // namespace fusechain::codegen
