// Runs a graph on the CPU in float64. Only `Function::round_to` rounds.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "ir/graph.hpp"
#include "ir/trace.hpp"

namespace fusechain::ir {

/// The values of one of a graph's inputs.
struct Source {
  std::vector<std::int64_t> strides;
  /// Writes the elements at a line of offsets to consecutive places.
  std::function<void(const Line& offsets, double* out)> read;
};

/// A source over `values`, which are in row-major order of `shape` and must outlive it.
Source dense_source(const Shape& shape, std::span<const double> values);

/// All the elements of each of `results`, in row-major order. `sources` has an entry for each input.
std::vector<std::vector<double>> interpret(const Graph& graph, const std::vector<Source>& sources,
                                           const std::vector<NodeId>& results);

/// The elements of `result` at row-major `positions`. Computes only what they depend on.
std::vector<double> interpret_at(const Graph& graph, const std::vector<Source>& sources, NodeId result,
                                 std::span<const std::int64_t> positions);

}  // namespace fusechain::ir
