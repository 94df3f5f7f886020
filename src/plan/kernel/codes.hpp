// Prologues that only scale small integers, which 16-bit arithmetic does two terms at a time.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// None unless that changes no bit of the operand.
std::optional<Codes> codes_of(const Product& product, const Axes& axes);

}  // namespace fusechain::plan
