// How far a correct kernel may be from the exact result, element by element. A bound on the error travels through the
// graph beside each value, so it follows dtype, mode, reduction length and conditioning, and is zero where nothing
// rounds.
#pragma once

#include <vector>

#include <fusechain/matmul_mode.hpp>

#include "ir/graph.hpp"

namespace fusechain::test {

struct Precision {
  MatmulMode matmul = MatmulMode::split;
  /// Whether a value may pass from one launch to another, and so be rounded to its dtype.
  bool rounds_intermediates = false;
  /// Whether a product may round its left operand before a factor is applied to that, as attention does its weights.
  bool rounds_at_another_scale = false;
};

/// For each of the graph's outputs, then each update, a bound on the error of every element before it is stored. An
/// infinite bound allows anything. `inputs` go by slot; elements are in row-major order.
std::vector<std::vector<double>> error_bounds(const ir::Graph& graph,
                                              const std::vector<std::vector<ir::Element>>& inputs,
                                              const Precision& precision);

}  // namespace fusechain::test
