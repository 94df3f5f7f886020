// Runs a graph on the CPU in float64 and 64-bit integers. Only `Function::round_to` rounds. An index that is out of
// range throws InputError.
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
  std::function<void(const Line& offsets, Element* out)> read;
};

/// A source over `values`, which are in row-major order of `shape` and must outlive it.
Source dense_source(const Shape& shape, std::span<const double> values, DType dtype = f32);
Source dense_source(const Shape& shape, std::span<const std::int64_t> values, DType dtype);

struct Results {
  std::vector<double> values;
  std::vector<std::int64_t> integers;  ///< the same without rounding, if the dtype is an integer
};

/// All the elements of each of `results`, in row-major order. `sources` has an entry for each input.
std::vector<Results> interpret(const Graph& graph, const std::vector<Source>& sources,
                               const std::vector<NodeId>& results);

/// The elements of `result` at row-major `positions`. Computes only what they depend on.
Results interpret_at(const Graph& graph, const std::vector<Source>& sources, NodeId result,
                     std::span<const std::int64_t> positions);

}  // namespace fusechain::ir
