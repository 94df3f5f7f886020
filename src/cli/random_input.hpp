#pragma once

#include <cstdint>
#include <string_view>

#include "cli/array.hpp"

namespace fusechain::cli {

/// Uniform random values that depend only on the arguments, in a range that keeps the usual chains well conditioned:
///  - a vector or a single number is in [0.5, 1.5), since it may be a variance or a divisor;
///  - a tensor whose name starts with `w` is a weight, within 1/sqrt(fan-in) of zero;
///  - any other is in [-1, 1), and half of a mask is true;
///  - an integer is from 0 up to but not including `limit`.
Array random_input(std::string_view name, const TensorSpec& spec, std::uint64_t seed, std::int64_t limit = 100);

}  // namespace fusechain::cli
