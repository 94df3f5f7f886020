// Exact conversions between float64 and the element types.
#pragma once

#include <bit>
#include <cstdint>

#include <fusechain/tensor_spec.hpp>

namespace fusechain::ir {

/// The nearest f16, ties to even, rounded once.
std::uint16_t to_f16_bits(double value);
/// The nearest bf16, ties to even, rounded once.
std::uint16_t to_bf16_bits(double value);

inline double from_bf16_bits(std::uint16_t bits) { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

inline double from_f16_bits(std::uint16_t bits) {
  const std::uint64_t sign = std::uint64_t{bits} >> 15 << 63;
  const std::uint64_t exponent = (bits >> 10) & 31;
  const std::uint64_t fraction = bits & 1023;
  if (exponent == 0) return static_cast<double>(fraction) * (sign != 0 ? -0x1p-24 : 0x1p-24);
  return std::bit_cast<double>(sign | (exponent == 31 ? 2047 : exponent + 1008) << 52 | fraction << 42);
}

/// The value of `dtype` nearest to `value`; for `boolean`, 1 for anything but zero.
double round_to(DType dtype, double value);
/// Reads the element `offset` of memory that holds `dtype`.
double load_element(DType dtype, const void* data, std::int64_t offset);
/// Widens `count` elements that lie `step` apart, from the element `offset` on.
void load_elements(DType dtype, const void* data, std::int64_t offset, std::int64_t step, std::int64_t count,
                   double* out);
/// Rounds `value` to `dtype` and writes it as the element `offset`.
void store_element(DType dtype, void* data, std::int64_t offset, double value);

}  // namespace fusechain::ir
