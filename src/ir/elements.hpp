// Exact conversions between float64 and the element types, and the names of those.
#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <vector>

#include <fusechain/dtype.hpp>

namespace fusechain::ir {

/// A value on the host. Its dtype says which it is: an integer, or a float64 for all the others.
class Element {
 public:
  Element() = default;
  explicit Element(double real) : bits_(std::bit_cast<std::int64_t>(real)) {}
  explicit Element(std::int64_t whole) : bits_(whole) {}

  [[nodiscard]] double real() const { return std::bit_cast<double>(bits_); }
  [[nodiscard]] std::int64_t whole() const { return bits_; }

 private:
  std::int64_t bits_ = 0;
};

/// The low bits of `value` that an integer `dtype` keeps.
std::int64_t wrap_to(DType dtype, std::int64_t value);
/// `value` without its fraction, as a kernel converts it: NaN is zero, and the range of `computed_type` a limit.
std::int64_t truncate_to(DType dtype, double value);
/// It rounds to no floating dtype.
inline Element element_of(DType dtype, double value) {
  return is_integer(dtype) ? Element(truncate_to(dtype, value)) : Element(value);
}
inline double to_double(DType dtype, Element element) {
  return is_integer(dtype) ? static_cast<double>(element.whole()) : element.real();
}

/// What holds a value of `dtype` inside a kernel: f32, int32 or int64.
constexpr DType computed_type(DType dtype) { return !is_integer(dtype) ? f32 : dtype == int64 ? int64 : int32; }

/// As `parse_dtype`.
std::optional<DType> find_dtype(std::string_view name);
std::vector<std::string_view> dtype_names();

/// Whether a kernel's float32 values round when they are stored as it.
constexpr bool is_narrow_float(DType dtype) { return dtype != f32 && detail::row_of(dtype).exponent_bits > 0; }
constexpr bool is_float8(DType dtype) { return is_narrow_float(dtype) && size_of(dtype) == 1; }
/// The distance between subnormal values.
double least_spacing(DType dtype);
/// The value of `dtype` nearest to `value`, ties to even and rounded once; for `boolean`, 1 for anything but zero; for
/// an integer, `truncate_to`.
double round_to(DType dtype, double value);
/// Reads the element `offset` of memory that holds `dtype`.
double load_element(DType dtype, const void* data, std::int64_t offset);
/// Widens `count` elements that lie `step` apart, from the element `offset` on.
void load_elements(DType dtype, const void* data, std::int64_t offset, std::int64_t step, std::int64_t count,
                   Element* out);
/// Rounds `value` to `dtype` and writes it as the element `offset`.
void store_element(DType dtype, void* data, std::int64_t offset, double value);
void store_element(DType dtype, void* data, std::int64_t offset, Element element);

}  // namespace fusechain::ir
