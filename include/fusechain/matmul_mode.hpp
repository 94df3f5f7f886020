#pragma once

#include <cstdint>
#include <string_view>

namespace fusechain {

/// How a product of `f32` operands is computed.
enum class MatmulMode : std::uint8_t {
  split,  ///< float32 accuracy, on tensor cores where that is faster
  tf32,   ///< tensor cores on operands rounded to 10 mantissa bits
  fma,    ///< plain float32 multiply-adds
};

/// "split", "tf32" or "fma".
std::string_view to_string(MatmulMode mode);
/// The inverse of `to_string`.
MatmulMode parse_matmul_mode(std::string_view name);

}  // namespace fusechain
