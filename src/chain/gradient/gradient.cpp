#include "chain/gradient/gradient.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "chain/gradient/adjoints.hpp"
#include "ir/layout.hpp"
#include "ir/rewrite.hpp"

namespace fusechain::chain {
namespace {

/// For each node up to `last`, whether it may change with one of `wanted`.
std::vector<bool> find_active(const ir::Graph& graph, const std::vector<ir::NodeId>& wanted, ir::NodeId last) {
  const std::set<ir::NodeId> sources(wanted.begin(), wanted.end());
  std::vector<bool> is_active;
  for (ir::NodeId id = 0; id <= last; ++id) {
    const ir::Node& node = graph[id];
    const auto follows = [&](ir::NodeId operand) -> bool { return is_active[operand]; };
    const bool is_routed = node.as<ir::Route>() != nullptr;
    is_active.push_back(ir::is_floating(node.dtype) &&
                        (sources.contains(id) ||
                         (is_routed ? follows(node.operands[1]) : std::ranges::any_of(node.operands, follows))));
  }
  return is_active;
}

/// The nodes up to `last`, each before its operands. What follows from inputs alone waits for the next product, so that
/// a norm's sums for its parameters come after those for its input, and join their kernel.
std::vector<ir::NodeId> backward_order(const ir::Graph& graph, ir::NodeId last) {
  std::vector<bool> follows_anchor;
  for (ir::NodeId id = 0; id <= last; ++id) {
    const auto follows = [&](ir::NodeId operand) -> bool { return follows_anchor[operand]; };
    follows_anchor.push_back(is_anchor(graph[id]) || std::ranges::any_of(graph[id].operands, follows));
  }
  std::vector<ir::NodeId> order;
  std::vector<ir::NodeId> waiting;
  for (ir::NodeId id = last; id >= 0; --id) {
    if (is_product(graph[id])) std::ranges::copy(std::exchange(waiting, {}), std::back_inserter(order));
    (follows_anchor[id] ? order : waiting).push_back(id);
  }
  std::ranges::copy(waiting, std::back_inserter(order));
  return order;
}

std::vector<int> count_uses(const ir::Graph& graph, const std::vector<Seed>& seeds, ir::NodeId last) {
  std::vector<int> uses(last + 1);
  for (const Seed& seed : seeds) ++uses[seed.value];
  for (ir::NodeId id = last; id >= 0; --id) {
    for (const ir::NodeId operand : graph[id].operands) uses[operand] += uses[id] > 0 ? 1 : 0;
  }
  return uses;
}

/// The last product before a loss, if its result is much larger than its gradients. Those are then better saved than it
/// is. They can be computed at once for a seed of 1, except in f16, which needs a scaled seed to stay in range.
std::optional<ir::NodeId> find_wide_product(const ir::Graph& graph, const std::vector<ir::NodeId>& wanted) {
  constexpr std::int64_t kLeastSaving = 4;
  const auto elements = [&](ir::NodeId id) {
    return ir::element_count(graph[graph.unexpanded(id)].shape).at_capacity();
  };
  if (graph.outputs.size() != 1 || ir::element_count(graph.outputs[0].spec.shape) != 1) return std::nullopt;
  const ir::NodeId loss = graph.outputs[0].node;
  const std::vector<bool> is_active = find_active(graph, wanted, loss);
  const std::vector<int> uses = count_uses(graph, {{loss, loss}}, loss);
  for (ir::NodeId id = loss; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (uses[id] > 0 && node.dtype == f16) break;
    if (uses[id] == 0 || !is_active[id] || !is_product(node)) continue;
    const bool is_wide = elements(id) >= kLeastSaving * (elements(node.operands[0]) + elements(node.operands[1]));
    return is_wide && graph[node.operands[0]].dtype != f16 ? std::optional(id) : std::nullopt;
  }
  return std::nullopt;
}

std::optional<Share> share_of(const Differentiated& result, const Expr& dy, std::size_t which) {
  const ir::Node& node = result.node;
  if (node.as<ir::Contract>() != nullptr) return product_adjoint(result, dy, which);
  std::optional<Expr> found;
  if (node.as<ir::Route>() != nullptr && which == 1) found = dy;
  if (node.as<ir::Map>() != nullptr) found = map_adjoint(result, dy, which);
  if (node.as<ir::View>() != nullptr) found = view_adjoint(result, dy);
  if (node.as<ir::Window>() != nullptr) found = window_adjoint(result, dy);
  if (node.as<ir::Concat>() != nullptr) found = concat_adjoint(result, dy, which);
  if (node.as<ir::Reduce>() != nullptr) found = reduce_adjoint(result, dy);
  if (node.as<ir::Scan>() != nullptr) found = scan_adjoint(result, dy);
  if (node.as<ir::Gather>() != nullptr) found = gather_adjoint(result, dy);
  if (node.as<ir::Scatter>() != nullptr) found = scatter_adjoint(result, dy, which);
  return found ? std::optional(Share{node.operands[which], *found}) : std::nullopt;
}

}  // namespace

std::map<ir::NodeId, ir::NodeId> add_gradients(ir::Graph& graph, const std::vector<Seed>& seeds,
                                               const std::vector<ir::NodeId>& wanted, std::optional<LateFactor> late) {
  const ir::NodeId last = seeds.empty() ? -1 : std::ranges::max(seeds).value;
  const std::vector<bool> is_active = find_active(graph, wanted, last);
  std::map<ir::NodeId, Expr> waiting;
  const auto add = [&](const Share& share) {
    if (!is_active[share.node]) return;
    const auto [sum, is_first] = waiting.try_emplace(share.node, share.gradient);
    if (!is_first) sum->second = sum->second + share.gradient;
  };
  for (const Seed& seed : seeds) add({seed.value, {graph, seed.gradient}});

  const std::vector<int> uses = count_uses(graph, seeds, last);
  std::set<Operand> served;
  std::map<ir::NodeId, ir::NodeId> totals;
  for (const ir::NodeId id : backward_order(graph, last)) {
    if (!waiting.contains(id)) continue;
    const Differentiated result = {{graph, id}, graph[id]};
    graph.set_origin(result.node.origin.empty() ? "grad" : result.node.origin + "_backward");
    const Expr dy = typed_like(waiting.extract(id).mapped(), result.value);
    totals[id] = dy.node();
    if (const auto shortcut = is_product(result.node) ? normaliser_adjoint(result, dy, uses) : std::nullopt) {
      served.insert(shortcut->first);
      add(shortcut->second);
    }
    for (std::size_t which = 0; which < result.node.operands.size(); ++which) {
      if (!is_active[result.node.operands[which]] || served.contains({id, which})) continue;
      if (const std::optional<Share> share = share_of(result, dy, which)) add(*share);
    }
    if (!late || id != late->product) continue;
    const Expr factor = Expr(graph, late->factor).reshape({});
    for (auto& [node, gradient] : waiting) gradient = gradient * factor;
    for (const ir::NodeId node : wanted) {
      if (totals.contains(node)) totals[node] = typed_like(Expr(graph, totals[node]) * factor, {graph, node}).node();
    }
  }

  std::map<ir::NodeId, ir::NodeId> gradients;
  for (const ir::NodeId node : wanted)
    gradients[node] = totals.contains(node) ? totals.at(node) : graph.constant(0, graph[node].shape, graph[node].dtype);
  return gradients;
}

ir::Graph with_gradients(ir::Graph graph, const std::vector<int>& slots) {
  std::vector<ir::NodeId> wanted;
  for (const int slot : slots) {
    const ir::GraphInput input = graph.inputs[slot];
    if (input.is_scalar || !ir::is_floating(input.spec.dtype)) {
      throw InputError(fmt::format("only a floating tensor has a gradient, and '{}' is {}", input.name,
                                   input.is_scalar ? "a scalar" : fusechain::to_string(input.spec.dtype)));
    }
    wanted.push_back(graph.intern({ir::Input{slot}, {}, input.spec.shape, input.spec.dtype, {}}));
  }
  std::vector<Seed> seeds;
  for (const ir::GraphOutput& output : graph.outputs)
    seeds.push_back({output.node, graph.input({"grad_" + output.name, output.spec})});
  std::optional<LateFactor> late;
  if (const std::optional<ir::NodeId> product = find_wide_product(graph, wanted)) {
    const ir::Spec& loss = graph.outputs[0].spec;
    late = {*product, std::exchange(seeds[0].gradient, graph.constant(1, loss.shape, loss.dtype))};
  }
  const std::map<ir::NodeId, ir::NodeId> gradients = add_gradients(graph, seeds, wanted, late);
  for (std::size_t i = 0; i < slots.size(); ++i)
    graph.outputs.push_back(
        {"grad_" + graph.inputs[slots[i]].name, gradients.at(wanted[i]), ir::natural_spec(graph, wanted[i])});
  return without_routes(graph);
}

ir::Graph without_routes(const ir::Graph& graph) {
  const auto bypass = [&](ir::Rewritten& copy, ir::NodeId id) -> std::optional<ir::NodeId> {
    const ir::Node node = copy.rewired(graph[id]);
    const auto* view = node.as<ir::View>();
    if (node.as<ir::Route>() != nullptr) return node.operands[0];
    // Views that a route has kept apart become one.
    if (view != nullptr && view->kind == ir::View::Kind::reshape)
      return copy.graph.reshape(node.operands[0], node.shape);
    if (view != nullptr && view->kind == ir::View::Kind::expand) return copy.graph.expand(node.operands[0], node.shape);
    return std::nullopt;
  };
  return ir::rewrite(graph, bypass).graph;
}

}  // namespace fusechain::chain
