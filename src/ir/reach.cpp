#include "ir/reach.hpp"

#include <algorithm>

namespace fusechain::ir {

NodeSet nodes_where(const Graph& graph, const std::function<bool(const Node&)>& holds) {
  NodeSet nodes;
  for (const Node& node : graph.nodes()) nodes.push_back(holds(node));
  return nodes;
}

NodeSet output_nodes(const Graph& graph, std::size_t first, std::size_t end) {
  NodeSet nodes(graph.nodes().size());
  for (std::size_t i = first; i < end; ++i) nodes[graph.outputs[i].node] = true;
  return nodes;
}

NodeSet result_nodes(const Graph& graph, std::optional<std::size_t> outputs) {
  NodeSet nodes = output_nodes(graph, 0, outputs.value_or(graph.outputs.size()));
  for (const Update& update : graph.updates) nodes[update.node] = true;
  return nodes;
}

NodeSet with_ancestors(const Graph& graph, NodeSet nodes, const std::function<bool(NodeId)>& is_given) {
  for (auto id = static_cast<NodeId>(nodes.size()); id-- > 0;) {
    if (!nodes[id] || (is_given && is_given(id))) continue;
    for (const NodeId operand : graph[id].operands) nodes[operand] = true;
  }
  return nodes;
}

NodeSet with_descendants(const Graph& graph, const std::function<bool(const Node&)>& is_source) {
  NodeSet nodes;
  const auto is_reached = [&](NodeId operand) -> bool { return nodes[operand]; };
  for (const Node& node : graph.nodes())
    nodes.push_back(is_source(node) || std::ranges::any_of(node.operands, is_reached));
  return nodes;
}

Users users_in(const Graph& graph) {
  std::vector<std::set<NodeId>> users(graph.nodes().size());
  const NodeSet is_live = with_ancestors(graph, result_nodes(graph));
  for (NodeId id = 0; id < std::ssize(users); ++id) {
    if (!is_live[id]) continue;
    for (const NodeId operand : graph[id].operands) users[operand].insert(id);
  }
  return [users = std::move(users)](NodeId id) -> const std::set<NodeId>& { return users[id]; };
}

}  // namespace fusechain::ir
