#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "ir/spec.hpp"

namespace fusechain::test {

template <std::size_t N>
using Offsets = std::array<std::int64_t, N>;

/// Calls `visit` for each element of `shape`, in row-major order, with its offset under each of N lists of strides.
template <std::size_t N, class Visit>
void walk(const ir::Shape& shape, const std::array<ir::Shape, N>& strides, const Visit& visit, std::size_t dim = 0,
          Offsets<N> offsets = {}) {
  if (dim == shape.size()) return visit(offsets);
  Offsets<N> steps;
  for (std::size_t i = 0; i < N; ++i) steps[i] = strides[i][dim];
  const bool innermost = dim + 1 == shape.size();
  for (std::int64_t left = shape[dim]; left > 0; --left) {
    innermost ? visit(offsets) : walk(shape, strides, visit, dim + 1, offsets);
    for (std::size_t i = 0; i < N; ++i) offsets[i] += steps[i];
  }
}

}  // namespace fusechain::test
