// A product whose large result is only summarised and multiplied, row by row, as a language model's logits are on their
// way to a loss and its gradients. A block of rows at a time then needs a fraction of the memory.
#include <algorithm>
#include <ranges>

#include "chain/expr.hpp"
#include "ir/extents.hpp"
#include "ir/reach.hpp"
#include "plan/kernel/affine.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

using chain::Expr;
using ir::NodeId;
using ir::Shape;

/// A smaller result is not worth further launches.
constexpr std::int64_t kLeastCachesOfResult = 32;
/// Each block adds to the whole gradient of the weight, so it must be deep enough to hide that.
constexpr std::int64_t kMostBlocks = 8;
/// How many times larger the result is than anything that outlasts its block.
constexpr std::int64_t kLeastSaving = 4;

enum class Role : std::uint8_t { before, of_rows, sums_rows, after };

/// A sum that waits for the next block: rounded, so that it can lie where its result will, and with a byte for the
/// next six bits, so that the roundings do not add up.
Expr in_three_bytes(const Expr& sum) {
  const auto handed_over = [](const Expr& x) { return Expr(x.graph(), x.graph().handed_over(x.node())); };
  constexpr double kUnit = 0x1p-14;
  const Expr rounded = sum.round(bf16);
  const Expr lost = chain::map(ir::Function::round, {(fast_div(sum, rounded) - 1) * (1 / kUnit)});
  // Zero, a subnormal and infinity have no such ratio.
  const Expr rest = select(abs(lost) < 128.0, lost, 0.0).as(int8);
  return handed_over(rounded) * (handed_over(rest).as(f32) * kUnit + 1);
}

bool looks_up(const ir::Node& node) { return node.as<ir::Gather>() != nullptr; }

class RowBlocks {
 public:
  RowBlocks(const ir::Graph& graph, NodeId product) : graph_(graph), product_(product) {
    for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) roles_.push_back(role_of(id));
    for (auto id = static_cast<NodeId>(roles_.size()); id-- > 0;) {
      for (const NodeId operand : graph[id].operands) {
        is_whole_[operand] =
            is_whole_[operand] || (roles_[id] == Role::after ? is_live_[id] : is_whole_[id] && is_view(graph[id]));
      }
    }
  }

  [[nodiscard]] bool saves_memory() const {
    bool multiplies = false;
    for (NodeId id = product_; id < std::ssize(roles_); ++id) {
      const bool lasts = roles_[id] == Role::sums_rows ? is_live_[id] : is_joined(id);
      if (lasts && most_elements(graph_[id]) * kLeastSaving > most_elements(graph_[product_])) return false;
      multiplies = multiplies || (lasts && roles_[id] == Role::sums_rows && is_product(graph_[id]));
    }
    return multiplies;
  }

  /// Whether the rows are looked into and multiplied, as logits with their gradients are.
  [[nodiscard]] bool is_loss() const {
    const auto has = [&](Role role, const auto& is_kind) {
      return std::ranges::any_of(std::views::iota(product_, static_cast<NodeId>(roles_.size())),
                                 [&](NodeId id) { return is_live_[id] && roles_[id] == role && is_kind(graph_[id]); });
    };
    return has(Role::sums_rows, ir::is_product) && has(Role::of_rows, looks_up);
  }

  ir::Graph rewrite(std::int64_t most_blocks) {
    ir::Graph& graph = copy_.graph;
    graph.inputs = graph_.inputs;
    copy_.copies.resize(roles_.size());
    for_each_node([&](NodeId id) {
      if (roles_[id] == Role::before) copy_.copies[id] = graph.intern(copy_.rewired(graph_[id]));
    });
    std::map<NodeId, std::vector<NodeId>> pieces;
    const std::int64_t share = ceil_div(rows_, most_blocks);
    const std::int64_t length = round_up(share, std::min<std::int64_t>(256, power_of_two_above(share)));
    for (first_ = 0; first_ < rows_; first_ += length) {
      count_ = std::min(length, rows_ - first_);
      for (const bool early : {true, false}) {
        for_each_node([&](NodeId id) {
          if (leads_to_lookup_[id] != early) return;
          if (roles_[id] == Role::of_rows || roles_[id] == Role::sums_rows) add_to_block(id);
          if (is_joined(id)) pieces[id].push_back(copy_.copies[id]);
        });
      }
    }
    for_each_node([&](NodeId id) {
      if (is_joined(id)) {
        copy_.copies[id] = as_original(graph.concat(pieces.at(id), 0), id);
      } else if (roles_[id] == Role::sums_rows) {
        copy_.copies[id] = as_original(copy_.copies[id], id);
      } else if (roles_[id] == Role::after || (roles_[id] == Role::of_rows && is_whole_[id])) {
        copy_.copies[id] = graph.intern(copy_.rewired(graph_[id]));
      }
    });
    for (const ir::GraphOutput& output : graph_.outputs)
      graph.outputs.emplace_back(output).node = copy_.copies[output.node];
    for (const ir::Update& update : graph_.updates) graph.updates.push_back({update.slot, copy_.copies[update.node]});
    return std::move(graph);
  }

 private:
  /// How many of the node's first dimensions make up the rows; 0 if none do.
  [[nodiscard]] int row_rank(NodeId id) const {
    Size count = 1;
    for (int dim = 0; dim < std::ssize(graph_[id].shape); ++dim) {
      if ((count *= graph_[id].shape[dim]) == rows_) return dim + 1;
    }
    return 0;
  }

  [[nodiscard]] Role role_of(NodeId id) const {
    const ir::Node& node = graph_[id];
    Role latest = id == product_ ? Role::of_rows : Role::before;
    for (const NodeId operand : node.operands) latest = std::max(latest, roles_[operand]);
    if (latest != Role::of_rows) return latest == Role::before ? latest : Role::after;

    const int rank = row_rank(node.operands[0]);
    const auto* contract = node.as<ir::Contract>();
    const auto* reduce = node.as<ir::Reduce>();
    const std::vector<int>* dims = contract != nullptr ? &contract->dims : reduce != nullptr ? &reduce->dims : nullptr;
    if (dims == nullptr) return row_rank(id) > 0 && keeps_rows(node, rank) ? Role::of_rows : Role::after;
    if (dims->empty() || dims->front() >= rank) return Role::of_rows;
    const bool is_sum =
        contract != nullptr || (reduce->statistic == ir::Statistic::sum && node.shape.size() > dims->size());
    return is_sum && std::ssize(*dims) == rank && dims->back() == rank - 1 ? Role::sums_rows : Role::after;
  }

  [[nodiscard]] bool keeps_rows(const ir::Node& node, int rank) const {
    if (node.as<ir::Gather>() != nullptr)
      return rank == 1 && roles_[node.operands[0]] == Role::of_rows && graph_.counted_dim(node.operands[1], rows_) == 0;
    const auto* view = node.as<ir::View>();
    if (view == nullptr) return node.as<ir::Map>() != nullptr;
    const Shape& before = graph_[node.operands[0]].shape;
    return view->kind == ir::View::Kind::reshape ||
           (view->kind == ir::View::Kind::expand &&
            std::equal(before.begin(), before.begin() + rank, node.shape.begin()));
  }

  /// Whether its blocks are put side by side again.
  [[nodiscard]] bool is_joined(NodeId id) const {
    return roles_[id] == Role::of_rows && is_whole_[id] && !is_view(graph_[id]);
  }

  void for_each_node(const std::function<void(NodeId)>& visit) {
    for (NodeId id = 0; id < std::ssize(roles_); ++id) {
      copy_.graph.set_origin(graph_[id].origin);
      if (is_live_[id] || graph_[id].as<ir::Input>() != nullptr) visit(id);
    }
  }

  NodeId as_original(NodeId whole, NodeId id) {
    return copy_.graph.reshape(copy_.graph.map(ir::Function::identity, {whole}, graph_[id].dtype), graph_[id].shape);
  }

  /// With one dimension for the first `rank`.
  [[nodiscard]] static Shape with_rows(Shape shape, int rank, const Size& rows) {
    shape.erase(shape.begin(), shape.begin() + rank - 1);
    shape[0] = rows;
    return shape;
  }

  /// The block's rows of an operand, with its broadcast kept in sight.
  NodeId block_of(NodeId id) {
    if (roles_[id] != Role::before) return copy_.copies[id];
    ir::Graph& graph = copy_.graph;
    const int rank = row_rank(id);
    NodeId own = copy_.copies[graph_.unexpanded(id)];
    Shape shape = graph[own].shape;
    if (ir::element_count(Shape(shape.begin(), shape.begin() + rank)) == 1) {
      own = graph.reshape(own, with_rows(shape, rank, 1));
    } else {
      std::copy_n(graph_[id].shape.begin(), rank, shape.begin());
      own = graph.narrow(graph.reshape(graph.expand(own, shape), with_rows(shape, rank, rows_)), 0, first_, count_);
    }
    return graph.expand(own, with_rows(graph_[id].shape, rank, count_));
  }

  void add_to_block(NodeId id) {
    ir::Graph& graph = copy_.graph;
    ir::Node node = graph_[id];
    const int rank = row_rank(node.operands[0]);
    const bool sums = roles_[id] == Role::sums_rows;
    node.shape = sums ? with_rows(node.shape, rank, 1) : with_rows(node.shape, row_rank(id), count_);
    for (NodeId& operand : node.operands) operand = block_of(operand);
    const auto renumber = [&](std::vector<int>& dims) {
      for (int& dim : dims) dim -= rank - 1;
      if (sums) dims = {0};
    };
    if (auto* contract = std::get_if<ir::Contract>(&node.primitive)) renumber(contract->dims);
    if (auto* reduce = std::get_if<ir::Reduce>(&node.primitive)) renumber(reduce->dims);
    if (node.as<ir::Gather>() != nullptr) {
      Shape along(node.shape.size(), 1);
      along[0] = count_;
      node.operands[1] =
          graph.expand(graph.reshape(graph.iota(count_, graph[node.operands[1]].dtype), along), node.shape);
    }
    if (sums) node.dtype = f32;
    const NodeId block = graph.intern(std::move(node));
    copy_.copies[id] = looks_up(graph_[id]) ? graph.in_own_launch(block)
                       : sums && first_ > 0 ? add_to_sum(id, block)
                                            : block;
  }

  NodeId add_to_sum(NodeId id, NodeId block) {
    const Expr earlier(copy_.graph, copy_.copies[id]);
    // In f16, a part of the sum might overflow where the whole does not.
    const bool is_large = is_product(graph_[id]) && graph_[id].dtype == bf16;
    return ((is_large ? in_three_bytes(earlier) : earlier) + Expr(copy_.graph, block)).node();
  }

  const ir::Graph& graph_;
  NodeId product_;
  const std::int64_t rows_ = most_elements(graph_[product_]) / graph_[product_].shape.end()[-2].at_capacity();
  std::vector<Role> roles_;
  ir::NodeSet is_whole_ = ir::result_nodes(graph_);  // whether something needs all its rows
  const ir::NodeSet is_live_ = ir::with_ancestors(graph_, is_whole_);
  /// These come first, so that the launch which makes a block's gradient can write over it.
  const ir::NodeSet leads_to_lookup_ = ir::with_ancestors(graph_, ir::nodes_where(graph_, looks_up));
  ir::Rewritten copy_;
  std::int64_t first_ = 0;  // of the block at hand
  std::int64_t count_ = 0;
};

}  // namespace

std::optional<ir::Graph> take_rows_in_blocks(const ir::Graph& graph, const Target& target) {
  // Sizes that vary would need blocks that come and go.
  if (std::ranges::any_of(graph.inputs, [](const ir::GraphInput& input) { return ir::any_varies(input.spec.shape); }))
    return std::nullopt;
  std::optional<NodeId> largest;
  for (NodeId id = 0; id < std::ssize(graph.nodes()); ++id) {
    const auto* contract = graph[id].as<ir::Contract>();
    const auto last = static_cast<int>(graph[id].shape.size()) - 1;
    if (contract == nullptr || last < 2 || contract->dims != std::vector{last}) continue;
    const bool has_one_weight = most_elements(graph[graph.unexpanded(graph[id].operands[1])]) ==
                                (graph[id].shape[last - 1] * graph[graph[id].operands[1]].shape[last]).at_capacity();
    if (has_one_weight && (!largest || most_elements(graph[id]) > most_elements(graph[*largest]))) largest = id;
  }
  const std::int64_t bytes = largest ? most_elements(graph[*largest]) * size_of(graph[*largest].dtype) : 0;
  if (!largest || 4 * bytes < target.l2_bytes) return std::nullopt;
  RowBlocks blocks(graph, *largest);
  if (bytes >= kLeastCachesOfResult * target.l2_bytes && blocks.saves_memory()) return blocks.rewrite(kMostBlocks);
  // Even one block has the order in which a single launch turns logits into their gradient.
  return blocks.is_loss() ? std::optional(blocks.rewrite(1)) : std::nullopt;
}

}  // namespace fusechain::plan
