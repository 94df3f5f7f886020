#include "ir/rewrite.hpp"

#include <algorithm>

namespace fusechain::ir {

std::optional<Graph> rewrite(const Graph& graph, const std::function<bool(const Node&)>& matches,
                             const std::function<NodeId(Graph&, const Node&)>& replace) {
  if (std::none_of(graph.nodes().begin(), graph.nodes().end(), matches)) return std::nullopt;
  Graph result;
  result.inputs = graph.inputs;
  std::vector<NodeId> renumbered;
  for (const Node& original : graph.nodes()) {
    Node node = original;
    for (NodeId& operand : node.operands) operand = renumbered[operand];
    result.set_origin(node.origin);
    renumbered.push_back(matches(original) ? replace(result, node) : result.intern(std::move(node)));
  }
  result.outputs = graph.outputs;
  result.updates = graph.updates;
  for (GraphOutput& output : result.outputs) output.node = renumbered[output.node];
  for (Update& update : result.updates) update.node = renumbered[update.node];
  return result;
}

}  // namespace fusechain::ir
