// Prologues that only scale small integers, which 16-bit arithmetic does two terms at a time.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// Gives the product's prologue its `codes`, if that changes no bit of the operand.
void find_codes(Product& product, const Axes& axes);

}  // namespace fusechain::plan
