// What a kernel can tell of a mask over a whole tile.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// How a kernel bounds a value over a box of rows and keys; see templates/fusechain/sources/attention/intervals.cuh.
enum class Bounding : std::uint8_t {
  corners,    ///< of a Position
  operands,   ///< from their bounds
  evaluated,  ///< at every key, or at every row, or anywhere
  unknown,
};
std::vector<Bounding> boundings(const std::vector<Value>& values, const Axes& axes, const Attention& attention);

/// Whether it is sure to be 0 or 1.
bool is_mask(const Value& value);
/// The CUDA expression for its bounds in terms of its operands', if those give any.
std::optional<std::string_view> bounds_of(const Apply& apply);

}  // namespace fusechain::plan
