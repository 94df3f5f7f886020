// What a main loop computes in the layout of its tensor cores. Each such layout has a namespace of its own.
#pragma once

#include "codegen/values.hpp"

namespace fusechain::codegen {

/// Opens the namespace, with the structs that these formulas need, and in it a struct that holds their parameters.
/// Returns the expression that makes one of that.
std::string open_formulas(Writer& out, std::string_view space, const plan::Kernel& formulas,
                          const plan::Schedule& layout, const Parameters& parameters);
void close_formulas(Writer& out, std::string_view space);

/// All of that for a product's prologue.
std::string write_prologue(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

}  // namespace fusechain::codegen
