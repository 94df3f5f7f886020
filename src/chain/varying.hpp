// What the marks of varying dimensions mean for the tensors of one call.
#pragma once

#include <span>

#include <fusechain/tensor_spec.hpp>

#include "chain/description.hpp"

namespace fusechain::chain {

/// The value of each name. `inputs` is by slot, with a spec for each tensor. Throws InputError for a dimension that
/// does not exist, and where two disagree.
Extents bind_extents(const Description& description, std::span<const TensorSpec* const> inputs);

/// The marked dimension, counted from the front.
inline std::size_t dim_of(const Varying& mark, std::size_t rank) {
  return static_cast<std::size_t>(mark.dim) + (mark.dim < 0 ? rank : 0);
}

}  // namespace fusechain::chain
