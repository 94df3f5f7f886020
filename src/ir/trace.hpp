// Follows elements through Views and Windows, which the interpreter never stores.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::ir {

/// The positions start, start + step, ... The step is never negative.
struct Line {
  std::int64_t start = 0;
  std::int64_t step = 1;
  std::int64_t count = 0;
};

/// Where some elements of a traced line come from. Positions are row-major in the node's shape, but offsets in memory
/// for an Input. A Window stands for its fill.
struct Piece {
  NodeId node;
  Line line;
  std::int64_t first;  ///< the index, in the traced line, of the first of them
};

class Tracer {
 public:
  /// `input_strides` has an entry for each of the graph's inputs.
  Tracer(const Graph& graph, std::vector<std::vector<std::int64_t>> input_strides);

  /// The first node under `id` that is neither a View nor a Window.
  [[nodiscard]] NodeId origin(NodeId id) const { return origins_[static_cast<std::size_t>(id)]; }
  /// Cuts a row-major line of a node into pieces, which last until the next call.
  std::span<const Piece> trace(NodeId id, const Line& line);

 private:
  std::int64_t straighten(const Shape& shape, const Line& line);
  [[nodiscard]] Line flatten(const std::vector<std::int64_t>& strides, std::int64_t offset, std::int64_t count) const;
  std::int64_t follow(const Piece& piece);
  std::int64_t follow_window(const Piece& piece, const Window& window, std::int64_t count);

  const Graph& graph_;
  std::vector<NodeId> origins_;
  /// For each dimension of an Input, View or Window: how far one step along it moves in the memory or operand below.
  std::vector<std::vector<std::int64_t>> strides_;
  std::vector<std::int64_t> coordinates_;  // of the start of the line last straightened
  std::vector<std::int64_t> direction_;    // of its step
  std::vector<Piece> pending_;
  std::vector<Piece> pieces_;
};

}  // namespace fusechain::ir
