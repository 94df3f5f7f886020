#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {

ir::Rewritten rewrite_products(const ir::Graph& graph, const std::map<ir::NodeId, Form>& forms) {
  const auto form_of = [&](ir::NodeId node) { return forms.contains(node) ? &forms.at(node) : nullptr; };
  Repeater repeater(graph, [&](ir::NodeId product) { return std::get_if<Recomputed>(form_of(product)) != nullptr; });
  return ir::rewrite(graph, [&](ir::Rewritten& copy, ir::NodeId node) -> std::optional<ir::NodeId> {
    const Form* form = form_of(node);
    if (const auto* split = std::get_if<SplitK>(form))
      return add_split_product(copy.graph, copy.rewired(graph[node]), *split);
    if (std::get_if<Streamed>(form) != nullptr) return add_streamed_product(copy.graph, copy.rewired(graph[node]));
    if (const auto* copies = std::get_if<ChannelsLast>(form))
      return add_channels_last_product(copy.graph, copy.rewired(graph[node]), *copies);
    if (const auto* computed = std::get_if<Computed>(form))
      return add_computed_product(copy.graph, copy.rewired(graph[node]), *computed);
    if (repeater.applies_statistic(node)) return repeater.add_on_repeat(copy, node);
    return std::nullopt;
  });
}

}  // namespace fusechain::plan
