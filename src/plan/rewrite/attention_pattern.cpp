#include "plan/rewrite/attention_pattern.hpp"

#include <algorithm>

#include "ir/extents.hpp"
#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {
namespace {

using ir::Function;
using ir::NodeId;
using ir::Statistic;

/// These bound the search at each product of a graph.
constexpr std::size_t kMostAncestors = 128;
constexpr int kMostFactorSteps = 64;

/// Whether it is a view that keeps the elements in their order.
bool is_reshape(const ir::Graph& graph, NodeId id) {
  const auto* view = graph[id].as<ir::View>();
  if (view == nullptr || view->kind != ir::View::Kind::permute)
    return view != nullptr && view->kind == ir::View::Kind::reshape;
  std::vector<std::int64_t> order;
  for (std::size_t dim = 0; dim < view->parameters.size(); ++dim) {
    if (graph[id].shape[dim] != 1) order.push_back(view->parameters[dim].at_capacity());
  }
  return std::ranges::is_sorted(order);
}

/// Whether `small` is `large` with ones in place of the last dimensions, which make up `keys`.
bool is_per_row(const ir::Shape& small, const ir::Shape& large, const Size& keys) {
  const auto [first, rest] = std::ranges::mismatch(small, large);
  return std::all_of(first, small.end(), [](const Size& extent) { return extent == 1; }) &&
         ir::element_count(ir::Shape(rest, large.end())) == keys;
}

/// The extents of a product of matrices, whose operands have the shape [heads..., rows, columns, depth].
struct MatrixSizes {
  Size rows, columns, depth;
};

std::optional<MatrixSizes> as_matrix_product(const ir::Graph& graph, NodeId id) {
  const auto* contract = graph[id].as<ir::Contract>();
  const auto last = static_cast<int>(graph[id].shape.size()) - 1;
  if (contract == nullptr || last < 2 || contract->dims != std::vector{last}) return std::nullopt;
  const std::vector<NodeId>& operands = graph[id].operands;
  if (graph[graph.unexpanded(operands[0])].shape[last - 1] != 1 ||
      graph[graph.unexpanded(operands[1])].shape[last - 2] != 1)
    return std::nullopt;
  if (ir::is_float8(graph[operands[0]].dtype)) return std::nullopt;
  const ir::Shape& shape = graph[operands[0]].shape;
  return MatrixSizes{shape[last - 2], shape[last - 1], shape[last]};
}

bool is_elementwise(const ir::Graph& graph, NodeId id) {
  return graph[id].as<ir::Map>() != nullptr || is_reshape(graph, id);
}

class Matcher {
 public:
  Matcher(const ir::Graph& graph, NodeId second, MatrixSizes sizes)
      : graph_(graph), second_(second), rows_(std::move(sizes.rows)), keys_(std::move(sizes.depth)) {}

  std::optional<AttentionPattern> match() {
    const NodeId weights = graph_.unexpanded(graph_[second_].operands[0]);
    found_.inner = {graph_[second_].operands[0]};
    ir::Shape whole = graph_[graph_[second_].operands[0]].shape;
    whole[whole.size() - 2] = 1;
    if (graph_[weights].shape != whole || !trace_weights(weights)) return std::nullopt;
    for (AttentionPattern::Factor& factor : found_.factors) factor.is_of_row = take_row_factor(factor.node);

    const std::set<NodeId> candidates = elementwise_ancestors(graph_, found_.logits);
    for (const NodeId first : candidates) {
      const std::optional<MatrixSizes> sizes = as_matrix_product(graph_, first);
      if (!sizes || sizes->rows != rows_ || sizes->columns != keys_ || !is_head_size(sizes->depth)) continue;
      if (graph_[graph_[first].operands[0]].dtype != graph_[weights].dtype) continue;
      AttentionPattern pattern = found_;
      pattern.products = first;
      pattern.inner.merge(elementwise_dependents(graph_, candidates, {first}));
      if (instructions_of(graph_, pattern.inner) <= kMostTileInstructions) return pattern;
    }
    return std::nullopt;
  }

 private:
  /// Whether the node is its first operand, for a kernel that rounds the weights itself.
  [[nodiscard]] bool changes_nothing(NodeId id) const {
    const DType dtype = graph_[id].dtype;
    return is_reshape(graph_, id) || applies(graph_[id], {Function::identity}) ||
           (applies(graph_[id], {Function::round_to}) &&
            (dtype == f32 || dtype == graph_[graph_[second_].operands[0]].dtype));
  }

  /// Whether it is the exponentials, times factors.
  bool trace_weights(NodeId id) {
    if (++steps_ > kMostFactorSteps) return false;
    const std::vector<NodeId>& operands = graph_[id].operands;
    const auto is_scaled = [&](std::size_t which) {
      if (!trace_weights(operands[which])) return false;
      found_.factors.push_back({graph_[id].as<ir::Map>()->function, operands[1 - which], false});
      return true;
    };
    const bool is_found = changes_nothing(id)                    ? trace_weights(operands[0])
                          : applies(graph_[id], {Function::mul}) ? is_scaled(0) || is_scaled(1)
                          : applies(graph_[id], {Function::div, Function::fast_div, Function::short_div})
                              ? is_scaled(0)
                              : applies(graph_[id], {Function::exp, Function::fast_exp}) && take_exponentials(id);
    if (is_found) found_.inner.insert(id);
    return is_found;
  }

  /// Whether it is exp(x - the greatest of x's row).
  bool take_exponentials(NodeId id) {
    const NodeId difference = graph_[id].operands[0];
    if (!applies(graph_[difference], {Function::sub})) return false;
    const NodeId logits = graph_[difference].operands[0];
    const NodeId spread = graph_[difference].operands[1];
    std::set<NodeId> path = {difference, spread};
    NodeId peak = graph_.unexpanded(spread);
    for (; is_reshape(graph_, peak); peak = graph_[peak].operands[0]) path.insert(peak);
    if (!is_per_row(graph_[graph_.unexpanded(spread)].shape, graph_[id].shape, keys_) ||
        !(summarises(peak, Statistic::peak, logits) || summarises(peak, Statistic::max, logits)))
      return false;
    exponentials_ = id;
    found_.logits = logits;
    found_.peak = peak;
    found_.inner.merge(path);
    found_.inner.insert(peak);
    return true;
  }

  [[nodiscard]] bool summarises(NodeId id, Statistic statistic, NodeId operand) const {
    const auto* reduce = graph_[id].as<ir::Reduce>();
    return reduce != nullptr && reduce->statistic == statistic && graph_[id].operands[0] == operand &&
           is_per_row(graph_[id].shape, graph_[operand].shape, keys_);
  }

  bool take_row_factor(NodeId spread) {
    const NodeId factor = graph_.unexpanded(spread);
    if (!is_per_row(graph_[factor].shape, graph_[spread].shape, keys_)) return false;
    const std::set<NodeId> candidates = elementwise_ancestors(graph_, factor);
    std::set<NodeId> statistics;
    for (const NodeId id : candidates) {
      const bool is_sum =
          summarises(id, Statistic::exp_sum, found_.logits) || summarises(id, Statistic::sum, exponentials_);
      if (is_sum) found_.sums.insert(id);
      if (is_sum || id == found_.peak) statistics.insert(id);
    }
    if (statistics.empty()) return false;
    found_.inner.merge(elementwise_dependents(graph_, candidates, statistics));
    found_.inner.insert(spread);
    return true;
  }

  const ir::Graph& graph_;
  NodeId second_;
  Size rows_;
  Size keys_;
  AttentionPattern found_{};
  NodeId exponentials_ = 0;
  int steps_ = 0;
};

}  // namespace

bool is_head_size(const Size& size) {
  return !size.varies() && size.at_capacity() >= kLeastHeadSize && size.at_capacity() <= kMostHeadSize;
}

std::set<NodeId> elementwise_ancestors(const ir::Graph& graph, NodeId node) {
  std::vector<NodeId> found = {node};
  for (std::size_t i = 0; i < found.size() && found.size() < kMostAncestors; ++i) {
    if (!is_elementwise(graph, found[i])) continue;
    for (const NodeId operand : graph[found[i]].operands) {
      if (std::ranges::count(found, operand) == 0) found.push_back(operand);
    }
  }
  return {found.begin(), found.end()};
}

std::set<NodeId> elementwise_dependents(const ir::Graph& graph, const std::set<NodeId>& candidates,
                                        std::set<NodeId> sources) {
  for (const NodeId id : candidates) {
    const auto is_source = [&](NodeId operand) { return sources.contains(operand); };
    if (is_elementwise(graph, id) && std::ranges::any_of(graph[id].operands, is_source)) sources.insert(id);
  }
  return sources;
}

int instructions_of(const ir::Graph& graph, const std::set<NodeId>& nodes) {
  int total = 0;
  for (const NodeId id : nodes) {
    if (const auto* map = graph[id].as<ir::Map>()) total += ir::row_of(map->function).instructions + 1;
  }
  return total;
}

std::optional<AttentionPattern> match_attention(const ir::Graph& graph, NodeId second_product) {
  const std::optional<MatrixSizes> sizes = as_matrix_product(graph, second_product);
  if (!sizes || !is_head_size(sizes->columns) || sizes->depth == 1) return std::nullopt;
  return Matcher(graph, second_product, *sizes).match();
}

}  // namespace fusechain::plan
