#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace fusechain {

/// The element type of a tensor. A `boolean` is one byte, zero or not.
enum class DType : std::uint8_t { f32, f16, bf16, boolean, int64, int32, int8, uint8, f8e4m3, f8e5m2 };

/// Short spellings, as in `fc::f32`.
inline constexpr DType f32 = DType::f32;
inline constexpr DType f16 = DType::f16;
inline constexpr DType bf16 = DType::bf16;
inline constexpr DType boolean = DType::boolean;
inline constexpr DType int64 = DType::int64;
inline constexpr DType int32 = DType::int32;
inline constexpr DType int8 = DType::int8;
inline constexpr DType uint8 = DType::uint8;
/// PyTorch's float8_e4m3fn. It has no infinities, and what is too large for it becomes 448.
inline constexpr DType f8e4m3 = DType::f8e4m3;
inline constexpr DType f8e5m2 = DType::f8e5m2;

namespace detail {

/// All that the library knows of a dtype, but for its conversions in templates/fusechain/core/elements.cuh.
struct DTypeRow {
  DType dtype;
  std::array<std::string_view, 4> names;  ///< ours, that of NumPy and PyTorch, and others that are read
  int bytes;
  int exponent_bits;  ///< of a floating format, whose other bits are the sign and the fraction; else zero
  std::string_view device_type;
  std::uint8_t dlpack_code;
};

inline constexpr std::array<DTypeRow, 10> kDTypes = {{
    {f32, {"f32", "float32", "fp32", "float"}, 4, 8, "float", 2},
    {f16, {"f16", "float16", "fp16", "half"}, 2, 5, "Half", 2},
    {bf16, {"bf16", "bfloat16"}, 2, 8, "BFloat16", 4},
    {boolean, {"bool", "bool", "boolean"}, 1, 0, "Bool", 6},
    {int64, {"int64", "int64", "i64", "long"}, 8, 0, "i64", 0},
    {int32, {"int32", "int32", "i32", "int"}, 4, 0, "int", 0},
    {int8, {"int8", "int8", "i8"}, 1, 0, "i8", 0},
    {uint8, {"uint8", "uint8", "u8"}, 1, 0, "u8", 1},
    {f8e4m3, {"f8e4m3", "float8_e4m3fn", "e4m3"}, 1, 4, "Float8E4", 10},
    {f8e5m2, {"f8e5m2", "float8_e5m2", "e5m2"}, 1, 5, "Float8E5", 12},
}};

constexpr const DTypeRow& row_of(DType dtype) { return kDTypes.at(static_cast<std::size_t>(dtype)); }

}  // namespace detail

/// Bytes per element.
constexpr int size_of(DType dtype) { return detail::row_of(dtype).bytes; }
/// Whether it is one of the integers, which `boolean` is not.
constexpr bool is_integer(DType dtype) { return dtype != boolean && detail::row_of(dtype).exponent_bits == 0; }
/// "f32", "f16", "bf16", "bool", "int64", "int32", "int8", "uint8", "f8e4m3" or "f8e5m2".
std::string_view to_string(DType dtype);
/// The inverse of `to_string`. It also reads the usual names, such as "float32", "fp16" and "torch.bfloat16".
DType parse_dtype(std::string_view name);

}  // namespace fusechain
