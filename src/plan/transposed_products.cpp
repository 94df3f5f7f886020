// Transposed convolutions as ordinary ones.
#include "ir/rewrite.hpp"
#include "plan/arithmetic.hpp"
#include "plan/ledger.hpp"
#include "plan/rewrites.hpp"

namespace fusechain::plan {
namespace {

ir::NodeId unexpanded(const ir::Graph& graph, ir::NodeId node) {
  const auto* view = graph[node].as<ir::View>();
  return view != nullptr && view->kind == ir::View::Kind::expand ? graph[node].operands[0] : node;
}

/// One dimension of a transposed convolution. Output `stride * q + r` reads input `q + j + first` for each new tap `j`.
struct Phases {
  ir::Window window;
  std::int64_t outputs;
  std::int64_t taps;

  [[nodiscard]] std::int64_t stride() const { return window.spread; }
  [[nodiscard]] std::int64_t dilation() const { return -window.dilation; }
  [[nodiscard]] std::int64_t positions() const { return ceil_div(outputs, stride()); }
  [[nodiscard]] std::int64_t first() const { return -floor_div(dilation() * (taps - 1) - window.offset, stride()); }
  [[nodiscard]] std::int64_t new_taps() const {
    return floor_div(stride() - 1 + window.offset, stride()) - first() + 1;
  }
};

/// The windows with a spread that `node` is a view of, the last dimension first.
std::vector<Phases> spread_windows(const ir::Graph& graph, ir::NodeId node) {
  std::vector<Phases> found;
  for (; is_view(graph[node]); node = graph[node].operands[0]) {
    const auto* window = graph[node].as<ir::Window>();
    if (window == nullptr || window->spread == 1) continue;
    found.push_back({*window, graph[node].shape[window->dim], graph[node].shape[window->dim + 1]});
  }
  return found;
}

/// The same windows over positions q and taps j. Those that change nothing have become reshapes.
ir::NodeId without_spread(ir::Graph& graph, ir::NodeId node) {
  const std::vector<Phases> all = spread_windows(graph, node);
  if (all.empty()) return node;
  const ir::Node original = graph[node];
  const ir::NodeId operand = without_spread(graph, original.operands[0]);
  ir::Shape shape = original.shape;
  for (const Phases& phases : all) {
    shape[phases.window.dim] = phases.positions();
    shape[phases.window.dim + 1] = phases.new_taps();
  }
  const auto* window = original.as<ir::Window>();
  if (window == nullptr) return graph.reshape(operand, shape);
  const ir::Window plain = window->spread == 1 ? *window : ir::Window{.dim = window->dim, .offset = all[0].first()};
  return graph.window(operand, plain, shape[window->dim], shape[window->dim + 1]);
}

/// Turns the dimensions [1, tap] of the weights into [1, r, j], with zeros where no tap joins the two.
ir::NodeId weights_by_phase(ir::Graph& graph, ir::NodeId weights, const Phases& phases) {
  const int dim = phases.window.dim + 1;
  ir::Shape shape = graph[weights].shape;
  shape[dim - 1] = 1;
  weights = graph.slice(weights, std::vector<std::int64_t>(shape.size()), shape);
  if (phases.dilation() > 1 && phases.taps > 1) {
    ir::Shape apart = shape;
    apart.insert(apart.begin() + dim + 1, 1);
    shape[dim] *= phases.dilation();
    weights = graph.reshape(graph.window(graph.reshape(weights, apart), {.dim = dim + 1}, phases.dilation(), 1), shape);
  }
  const ir::Window window = {
      .dim = dim, .dilation = -phases.stride(), .offset = phases.window.offset - phases.stride() * phases.first()};
  return graph.window(weights, window, phases.stride(), phases.new_taps());
}

ir::NodeId add_product_by_phase(ir::Graph& graph, const ir::Node& node) {
  ir::Contract contract = std::get<ir::Contract>(node.primitive);
  ir::NodeId input = without_spread(graph, unexpanded(graph, node.operands[0]));
  ir::NodeId weights = unexpanded(graph, node.operands[1]);
  ir::Shape input_shape = graph[input].shape;
  ir::Shape terms = graph[node.operands[0]].shape;
  ir::Shape whole_strides = node.shape;
  for (const Phases& phases : spread_windows(graph, node.operands[0])) {
    const int dim = phases.window.dim;
    weights = weights_by_phase(graph, weights, phases);
    input_shape.insert(input_shape.begin() + dim + 1, 1);
    terms[dim] = phases.positions();
    terms[dim + 1] = phases.new_taps();
    terms.insert(terms.begin() + dim + 1, phases.stride());
    whole_strides[dim] = phases.positions() * phases.stride();
    for (int& summed : contract.dims) summed += summed > dim ? 1 : 0;
  }
  input = graph.expand(graph.reshape(input, input_shape), terms);
  const ir::NodeId product = graph.contract(input, graph.expand(weights, terms), contract, node.dtype);
  return graph.slice(graph.reshape(product, whole_strides), std::vector<std::int64_t>(node.shape.size()), node.shape);
}

}  // namespace

std::optional<ir::Graph> separate_phases(const ir::Graph& graph) {
  return ir::rewrite(
      graph,
      [&](const ir::Node& node) {
        return node.as<ir::Contract>() != nullptr && !spread_windows(graph, node.operands[0]).empty();
      },
      add_product_by_phase);
}

}  // namespace fusechain::plan
