// Copying a graph with some of its nodes replaced.
#pragma once

#include <functional>
#include <optional>

#include "ir/graph.hpp"

namespace fusechain::ir {

/// A copy of `graph` in which `replace(copy, node)` stands for each node that `matches`; none if no node does.
/// `matches` sees the nodes of `graph` itself, and `replace` sees them with operands from the copy.
std::optional<Graph> rewrite(const Graph& graph, const std::function<bool(const Node&)>& matches,
                             const std::function<NodeId(Graph&, const Node&)>& replace);

}  // namespace fusechain::ir
