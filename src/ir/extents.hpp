// Arithmetic on extents that refuses to overflow.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace fusechain::ir {

/// The bound on extents, element counts and offsets. It leaves room to add a few of them, or to count bytes.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 60;

/// Throws InputError if an extent is negative, or if the product of those that are not zero exceeds kMaxElements.
void check_extents(std::span<const std::int64_t> shape);
/// The strides of row-major order.
std::vector<std::int64_t> row_major_strides(std::span<const std::int64_t> shape);
/// "[2, 3]".
std::string format_list(std::span<const std::int64_t> values);

}  // namespace fusechain::ir
