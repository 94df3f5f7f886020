#pragma once

#include <map>
#include <string>
#include <vector>

#include <fusechain/tensor_spec.hpp>

#include "chain/description.hpp"
#include "ir/graph.hpp"

namespace fusechain::chain {

using Specs = std::map<std::string, TensorSpec>;

/// The most inputs, operators and outputs, together, of a chain that is to become kernels.
inline constexpr std::size_t kMostParts = 100'000;
/// Throws UnsupportedError for a larger one.
void check_size(const Description& description);

/// Checks shapes and turns operators into primitives. `inputs` has a spec for each tensor input and for nothing else;
/// `outputs` has one for any of the outputs. The graph lists inputs and outputs in the description's order.
ir::Graph lower(const Description& description, const Specs& inputs, const Specs& outputs = {});

/// The same for specs that vary, by input slot. They must stand for a call that has been lowered, so that any error
/// has been reported with its numbers. Outputs get their default layout. Throws ir::Constraint.
ir::Graph lower(const Description& description, const std::vector<ir::Spec>& inputs, const Extents& extents);

}  // namespace fusechain::chain
