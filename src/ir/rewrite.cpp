#include "ir/rewrite.hpp"

namespace fusechain::ir {

Node Rewritten::rewired(Node node) const {
  for (NodeId& operand : node.operands) operand = copies[operand];
  return node;
}

Rewritten rewrite(const Graph& graph, const std::function<std::optional<NodeId>(Rewritten&, NodeId)>& replace) {
  Rewritten result;
  Graph& copy = result.graph;
  copy.inputs = graph.inputs;
  copy.channels_last_rank = graph.channels_last_rank;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    copy.set_origin(graph[id].origin);
    const std::optional<NodeId> replacement = replace(result, id);
    // The permutes within another form of a product must not decide the layout of all that follows.
    if (replacement && graph[id].as<Contract>() != nullptr) copy.lay_out_as(*replacement, result.rewired(graph[id]));
    result.copies.push_back(replacement ? *replacement : copy.intern(result.rewired(graph[id])));
    result.sources.resize(copy.nodes().size(), id);
  }
  copy.outputs = graph.outputs;
  copy.updates = graph.updates;
  for (GraphOutput& output : copy.outputs) output.node = result.copies[output.node];
  for (Update& update : copy.updates) update.node = result.copies[update.node];
  return result;
}

}  // namespace fusechain::ir
