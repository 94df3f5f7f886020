// Runs of constant scales and shifts, such as a bias and the batch norm after it, as one of each.
#include <algorithm>

#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

using ir::Function;

// Two steps gain nothing, and `(x - c) * s` keeps its exact zeros.
constexpr int kLeastSteps = 3;

/// A node as `base * scale + shift`, in the new graph. The other two are broadcasts of constants of one shape.
struct Run {
  ir::NodeId base;
  std::optional<ir::NodeId> scale{};
  std::optional<ir::NodeId> shift{};
  int steps = 0;
};

/// Which operand is a broadcast constant that the node adds to, subtracts from or multiplies with the other.
std::optional<int> constant_operand(const ir::Graph& graph, const ir::Node& node) {
  const auto* map = node.as<ir::Map>();
  const bool commutes = map != nullptr && (map->function == Function::add || map->function == Function::mul);
  if (!commutes && (map == nullptr || map->function != Function::sub)) return std::nullopt;
  for (int side = commutes ? 0 : 1; side < 2; ++side) {
    const ir::NodeId source = graph.unexpanded(node.operands[side]);
    const ir::NodeId other = graph.unexpanded(node.operands[1 - side]);
    if (source != node.operands[side] && graph.is_derived(source) && !graph.is_derived(other)) return side;
  }
  return std::nullopt;
}

class Folder {
 public:
  explicit Folder(const ir::Graph& graph) : graph_(graph) {}

  std::optional<ir::NodeId> operator()(ir::Rewritten& copy, ir::NodeId id) {
    const ir::Node& node = graph_[id];
    const std::optional<int> side = constant_operand(graph_, node);
    if (!side) return std::nullopt;
    ir::Graph& graph = copy.graph;
    const ir::NodeId constant = copy.copies[node.operands[*side]];
    const ir::NodeId operand = node.operands[1 - *side];
    const ir::Shape extents = graph[graph.unexpanded(constant)].shape;

    const auto earlier = runs_.find({operand, extents});
    Run run = earlier != runs_.end() ? earlier->second : Run{copy.copies[operand]};
    const Function function = node.as<ir::Map>()->function;
    const auto with_constant = [&](std::optional<ir::NodeId> so_far, double neutral) {
      return graph.map(function, {so_far ? *so_far : graph.constant(neutral, node.shape, f32), constant}, f32);
    };
    if (function == Function::mul) run.scale = with_constant(run.scale, 1);
    if (function != Function::mul || run.shift) run.shift = with_constant(run.shift, 0);
    ++run.steps;
    runs_.emplace(std::pair(id, extents), run);
    if (run.steps < kLeastSteps || !run.scale || !run.shift) return std::nullopt;
    return graph.map(Function::add, {graph.map(Function::mul, {run.base, *run.scale}, f32), *run.shift}, node.dtype);
  }

 private:
  const ir::Graph& graph_;
  std::map<std::pair<ir::NodeId, ir::Shape>, Run> runs_;  // by their last node and the shape of their constants
};

}  // namespace

std::optional<ir::Graph> fold_constants(const ir::Graph& graph) {
  if (std::ranges::none_of(graph.inputs, &ir::GraphInput::is_constant)) return std::nullopt;
  return ir::rewrite(graph, Folder(graph)).graph;
}

}  // namespace fusechain::plan
