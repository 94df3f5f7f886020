#pragma once

#include <cstdint>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::ir {

/// Ascending row-major positions of `result` that the interpreter can compute with about `work` element reads: all of
/// them, or the first, the last and seeded random ones, each with the lines through it that cost little more.
std::vector<std::int64_t> choose_sample(const Graph& graph, NodeId result, double work);

}  // namespace fusechain::ir
