#include "ir/extents.hpp"

#include <algorithm>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::ir {

namespace {

template <class Extents>
void check_each(const Extents& shape) {
  std::int64_t product = 1;
  for (const auto& size : shape) {
    const std::int64_t extent = Size(size).at_capacity();
    if (extent < 0) throw InputError(fmt::format("the shape {} has a negative extent", format_list(shape)));
    if (__builtin_mul_overflow(product, std::max<std::int64_t>(extent, 1), &product) || product > kMaxElements) {
      throw InputError(
          fmt::format("the shape {} is too large: the product of its extents overflows 2^60", format_list(shape)));
    }
  }
}

}  // namespace

void check_extents(std::span<const std::int64_t> shape) { check_each(shape); }
void check_extents(const Shape& shape) { check_each(shape); }

Strides row_major_strides(const Shape& shape) {
  Strides strides(shape.size(), 1);
  for (std::size_t dim = shape.size(); dim > 1; --dim)
    strides[dim - 2] = shape[dim - 1] == 0 ? strides[dim - 1] : strides[dim - 1] * shape[dim - 1];
  return strides;
}

std::string format_list(const Shape& shape) { return format_list(numbers_of(shape)); }

std::string format_list(std::span<const std::int64_t> values) {
  std::string text;
  for (const std::int64_t value : values) text += fmt::format("{}{}", text.empty() ? "" : ", ", value);
  return "[" + text + "]";
}

}  // namespace fusechain::ir
