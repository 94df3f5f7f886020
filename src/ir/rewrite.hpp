// Copying a graph with some of its nodes replaced.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.hpp"

namespace fusechain::ir {

struct Rewritten {
  Graph graph;
  std::vector<NodeId> copies;   ///< of each original node
  std::vector<NodeId> sources;  ///< for each node of `graph`, the original that it was made for

  /// `node` with the copies of its operands.
  [[nodiscard]] Node rewired(Node node) const;
};

/// Asks `replace` for each node of `graph` in turn. It adds what stands for that node to the copy, or else declines.
Rewritten rewrite(const Graph& graph, const std::function<std::optional<NodeId>(Rewritten&, NodeId)>& replace);

}  // namespace fusechain::ir
