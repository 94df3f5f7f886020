#include "plan/rewrite/regions.hpp"

#include <algorithm>
#include <queue>

#include "ir/fingerprint.hpp"
#include "ir/layout.hpp"

namespace fusechain::plan {
namespace {

/// What follows from inputs within so many steps is copied into each region that uses it.
constexpr int kLongestCopiedPath = 16;

}  // namespace

Regions::Regions(const ir::Graph& graph) : graph_(graph), members_(1) {
  std::vector<int> lengths;
  std::vector<bool> formulas;
  for (const ir::Node& node : graph.nodes()) {
    int region = 0;
    int length = is_anchor(node) ? kLongestCopiedPath + 1 : 0;
    for (const ir::NodeId operand : node.operands) {
      region = std::max(region, regions_[operand]);
      length = std::max(length, lengths[operand] + (is_view(node) ? 0 : 1));
    }
    // The formulas of attention exist only within its launch.
    const bool is_formula =
        node.as<ir::Held>() != nullptr ||
        (!is_anchor(node) && std::ranges::any_of(node.operands, [&](ir::NodeId id) { return formulas[id]; }));
    formulas.push_back(is_formula);
    if (is_product(node) && node.operands.size() > 1) {
      region = count();
      members_.emplace_back();
    }
    regions_.push_back(region);
    lengths.push_back(length);
    is_shallow_.push_back(is_formula || length <= kLongestCopiedPath);
  }

  for (const ir::GraphOutput& output : graph.outputs) exits_.emplace(output.node, output.spec);
  for (const ir::Update& update : graph.updates) exits_.emplace(update.node, graph.inputs[update.slot].spec);
  std::vector<bool> is_live(regions_.size());
  for (auto node = static_cast<ir::NodeId>(regions_.size()); node-- > 0;) {
    if (!is_live[node] && !exits_.contains(node)) continue;
    members_[regions_[node]].push_back(node);
    for (const ir::NodeId operand : graph[node].operands) {
      is_live[operand] = true;
      if (regions_[operand] == regions_[node] || is_shallow_[operand]) continue;
      const ir::NodeId stored = graph.under_views(operand);
      if (!exits_.contains(stored)) exits_.emplace(stored, ir::natural_spec(graph, stored));
    }
  }
  for (std::vector<ir::NodeId>& members : members_) std::ranges::reverse(members);
}

bool Regions::is_copied(ir::NodeId node, int region) const {
  return graph_[node].as<ir::Input>() == nullptr &&
         (regions_[node] == region || is_shallow_[node] || is_view(graph_[node]));
}

std::vector<ir::NodeId> Regions::nodes_of(int region) const {
  std::priority_queue<ir::NodeId> waiting;
  for (const ir::NodeId node : members_[region]) {
    if (exits_.contains(node)) waiting.push(node);
  }
  std::vector<ir::NodeId> nodes;
  while (!waiting.empty()) {
    const ir::NodeId node = nodes.emplace_back(waiting.top());
    while (!waiting.empty() && waiting.top() == node) waiting.pop();
    if (!is_copied(node, region)) continue;
    for (const ir::NodeId operand : graph_[node].operands) waiting.push(operand);
  }
  std::ranges::reverse(nodes);
  return nodes;
}

ir::GraphInput Regions::as_input(ir::NodeId node) const {
  const auto* input = graph_[node].as<ir::Input>();
  return input != nullptr ? graph_.inputs[input->slot]
                          : ir::GraphInput{{}, ir::natural_spec(graph_, node), false, graph_.is_derived(node)};
}

ir::Graph Regions::cut_out(int region) const {
  ir::Graph part;
  part.channels_last_rank = graph_.channels_last_rank;
  std::map<ir::NodeId, ir::NodeId> copies;
  for (const ir::NodeId node : nodes_of(region)) {
    ir::Node copy = graph_[node];
    if (is_copied(node, region)) {
      for (ir::NodeId& operand : copy.operands) operand = copies.at(operand);
      copies[node] = part.intern(std::move(copy));
    } else {
      copies[node] = part.input(as_input(node));
    }
    for (auto [exit, end] = exits_.equal_range(node); exit != end && regions_[node] == region; ++exit) {
      part.outputs.push_back({{}, part.reshape(copies[node], exit->second.shape), exit->second});
    }
  }
  return part;
}

std::string Regions::structure(int region) const {
  const std::vector<ir::NodeId> nodes = nodes_of(region);
  ir::Fingerprint key;
  for (const ir::NodeId node : nodes) {
    key.add(is_copied(node, region), regions_[node] == region ? exits_.count(node) : 0);
    if (is_copied(node, region)) {
      key.add(graph_[node]);
      for (const ir::NodeId operand : graph_[node].operands)
        key.add(std::ranges::lower_bound(nodes, operand) - nodes.begin());
    } else {
      const ir::GraphInput input = as_input(node);
      key.add(input.spec, input.is_scalar, input.is_constant);
    }
    for (auto [exit, end] = exits_.equal_range(node); exit != end && regions_[node] == region; ++exit)
      key.add(exit->second);
  }
  return std::move(key.bytes);
}

}  // namespace fusechain::plan
