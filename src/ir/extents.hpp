// Arithmetic on extents that refuses to overflow.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include <fmt/format.h>

#include "ir/spec.hpp"

namespace fusechain::ir {

/// The bound on extents, element counts and offsets. It leaves room to add a few of them, or to count bytes.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 60;

/// Throws InputError if an extent is negative, or if the product of those that are not zero exceeds kMaxElements.
void check_extents(std::span<const std::int64_t> shape);
void check_extents(const Shape& shape);
/// The strides of row-major order.
Strides row_major_strides(const Shape& shape);
/// "[2, 3]".
std::string format_list(std::span<const std::int64_t> values);
std::string format_list(const Shape& shape);

}  // namespace fusechain::ir

/// Messages are about one call, so this reads the size as a number.
template <>
struct fmt::formatter<fusechain::ir::Size> : fmt::formatter<std::int64_t> {};
