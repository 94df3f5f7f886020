// Single elements of each dtype, to and from float64.
#pragma once

#include <cstddef>

#include <fusechain/tensor_spec.hpp>

namespace fusechain::cli {

/// The value of the element at `bytes`.
double decode(DType dtype, const std::byte* bytes);
/// Writes the element nearest to `value`, with ties to even.
void encode(DType dtype, double value, std::byte* bytes);
/// The value of the element nearest to `value`.
double round_to(DType dtype, double value);

}  // namespace fusechain::cli
