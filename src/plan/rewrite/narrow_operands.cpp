// Products whose operands are stored in fewer bits than the usual loops take.
#include <algorithm>

#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

bool has_windows(const ir::Graph& graph, ir::NodeId id) {
  for (; is_view(graph[id]); id = graph[id].operands[0]) {
    if (graph[id].as<ir::Window>() != nullptr) return true;
  }
  return false;
}

/// The conversion goes under the views, so that it is not repeated with the elements.
ir::NodeId widened(ir::Graph& graph, ir::NodeId id) {
  ir::Node node = graph[id];
  if (!is_view(node)) return graph.map(ir::Function::round_to, {id}, f16);
  node.operands = {widened(graph, node.operands[0])};
  node.dtype = f16;
  return graph.intern(std::move(node));
}

}  // namespace

bool may_compute(const ir::Graph& graph, const ir::Node& product, int operand) {
  const ir::Node& source = graph[graph.under_views(product.operands[operand])];
  return size_of(source.dtype) == 2 && (source.as<ir::Map>() != nullptr || source.as<ir::Concat>() != nullptr) &&
         !has_windows(graph, product.operands[0]) && !has_windows(graph, product.operands[1]);
}

ir::NodeId add_computed_product(ir::Graph& graph, ir::Node product, const Computed& form) {
  std::get<ir::Contract>(product.primitive).computed = form.operand;
  return form.split ? add_split_product(graph, product, *form.split) : graph.intern(std::move(product));
}

std::optional<ir::Graph> widen_float8_products(const ir::Graph& graph, bool all) {
  const auto needs_it = [&](const ir::Node& node) {
    return node.as<ir::Contract>() != nullptr && ir::is_float8(graph[node.operands[0]].dtype) &&
           (all || has_windows(graph, node.operands[0]) || has_windows(graph, node.operands[1]));
  };
  if (std::ranges::none_of(graph.nodes(), needs_it)) return std::nullopt;
  return ir::rewrite(graph,
                     [&](ir::Rewritten& copy, ir::NodeId id) -> std::optional<ir::NodeId> {
                       if (!needs_it(graph[id])) return std::nullopt;
                       ir::Node product = copy.rewired(graph[id]);
                       for (ir::NodeId& operand : product.operands) operand = widened(copy.graph, operand);
                       return copy.graph.intern(std::move(product));
                     })
      .graph;
}

}  // namespace fusechain::plan
