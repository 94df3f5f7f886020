// Exact conversions between float64 and the element types, and the names of those.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <fusechain/dtype.hpp>

namespace fusechain::ir {

/// As `parse_dtype`.
std::optional<DType> find_dtype(std::string_view name);
std::vector<std::string_view> dtype_names();

/// Whether a kernel's float32 values round when they are stored as it.
constexpr bool is_narrow_float(DType dtype) { return dtype != f32 && detail::row_of(dtype).exponent_bits > 0; }
/// The distance between subnormal values.
double least_spacing(DType dtype);
/// The value of `dtype` nearest to `value`, ties to even and rounded once; for `boolean`, 1 for anything but zero.
double round_to(DType dtype, double value);
/// Reads the element `offset` of memory that holds `dtype`.
double load_element(DType dtype, const void* data, std::int64_t offset);
/// Widens `count` elements that lie `step` apart, from the element `offset` on.
void load_elements(DType dtype, const void* data, std::int64_t offset, std::int64_t step, std::int64_t count,
                   double* out);
/// Rounds `value` to `dtype` and writes it as the element `offset`.
void store_element(DType dtype, void* data, std::int64_t offset, double value);

}  // namespace fusechain::ir
