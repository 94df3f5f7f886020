// Which nodes of a graph depend on which. A set of nodes is a flag for each.
#pragma once

#include <functional>
#include <set>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::ir {

using NodeSet = std::vector<bool>;

NodeSet nodes_where(const Graph& graph, const std::function<bool(const Node&)>& holds);
/// The nodes of the outputs from `first` up to `end`.
NodeSet output_nodes(const Graph& graph, std::size_t first, std::size_t end);
/// The nodes of the first `outputs` outputs, or of all, and of the updates.
NodeSet result_nodes(const Graph& graph, std::optional<std::size_t> outputs = {});

/// `nodes` and what they depend on, without looking past those that are given.
NodeSet with_ancestors(const Graph& graph, NodeSet nodes, const std::function<bool(NodeId)>& is_given = {});
/// The sources, and what depends on them.
NodeSet with_descendants(const Graph& graph, const std::function<bool(const Node&)>& is_source);

using Users = std::function<const std::set<NodeId>&(NodeId)>;
/// Those that a result depends on.
Users users_in(const Graph& graph);

}  // namespace fusechain::ir
