// Convolutions on copies that a main loop can read in whole vectors.
#include <algorithm>
#include <numeric>

#include "ir/layout.hpp"
#include "plan/kernel/kernel.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

/// A convolution sums over its channels, and then over one dimension of taps for each spatial one.
struct Channels {
  Channels(const ir::Graph& graph, const ir::Node& product)
      : dim(product.as<ir::Contract>()->dims[0]),
        spatial_rank(static_cast<int>(product.as<ir::Contract>()->dims.size()) - 1),
        count(graph[product.operands[0]].shape[dim]),
        padded(round_up(count.at_capacity(), kVectorBytes / size_of(graph[product.operands[0]].dtype))) {}

  int dim;
  int spatial_rank;
  Size count;
  std::int64_t padded;
};

/// Whether the node is a view that leaves all dimensions up to the channels alone, or only broadcasts others.
bool keeps_channels(const ir::Graph& graph, const ir::Node& node, int dim) {
  if (const auto* window = node.as<ir::Window>()) return window->dim > dim && window->fill == 0;
  const auto* view = node.as<ir::View>();
  if (view == nullptr) return false;
  const ir::Shape& before = graph[node.operands[0]].shape;
  if (view->kind == ir::View::Kind::expand) return before[dim] == node.shape[dim];
  return view->kind == ir::View::Kind::reshape && std::ssize(before) > dim &&
         std::equal(before.begin(), before.begin() + dim + 1, node.shape.begin());
}

bool needs_copy(const ir::Graph& graph, ir::NodeId operand, const Channels& channels) {
  const ir::NodeId source = graph.under_views(operand);
  const std::ptrdiff_t dim = std::ssize(graph[source].shape) - channels.spatial_rank - 1;
  return channels.count != channels.padded || dim < 0 || ir::natural_strides(graph, source)[dim] != 1;
}

ir::NodeId on_copy(ir::Graph& graph, ir::NodeId operand, const Channels& channels) {
  ir::Node node = graph[operand];
  node.shape[channels.dim] = channels.padded;
  if (keeps_channels(graph, graph[operand], channels.dim)) {
    node.operands = {on_copy(graph, node.operands[0], channels)};
    return graph.intern(std::move(node));
  }
  const ir::NodeId padded = graph.reshape(graph.window(operand, {.dim = channels.dim}, channels.padded, 1), node.shape);
  std::vector<std::int64_t> there(node.shape.size());
  std::iota(there.begin(), there.end(), 0);
  std::vector<std::int64_t> back = there;
  std::rotate(there.begin() + channels.dim, there.begin() + channels.dim + 1, there.end());
  std::rotate(back.begin() + channels.dim, back.end() - 1, back.end());
  // A product reads memory, so this Map is stored, and what follows a permute is stored in row-major order.
  return graph.permute(graph.map(ir::Function::round_to, {graph.permute(padded, there)}, node.dtype), back);
}

}  // namespace

std::optional<ir::Graph> with_channels_last_intermediates(const ir::Graph& graph) {
  std::vector<bool> follows_convolution;
  for (const ir::Node& node : graph.nodes()) {
    const bool convolves = node.as<ir::Contract>() != nullptr && node.as<ir::Contract>()->dims.size() > 1;
    if (convolves && follows_convolution[node.operands[0]] && may_put_channels_last(graph, node) &&
        needs_copy(graph, node.operands[0], Channels(graph, node))) {
      ir::Graph copy = graph;
      copy.channels_last_rank = node.as<ir::Contract>()->dims.size() + 1;
      return copy;
    }
    follows_convolution.push_back(convolves || std::ranges::any_of(node.operands, [&](ir::NodeId id) -> bool {
                                    return follows_convolution[id];
                                  }));
  }
  return std::nullopt;
}

bool may_put_channels_last(const ir::Graph& graph, const ir::Node& product) {
  if (product.as<ir::Contract>()->dims.size() < 2) return false;
  const Channels channels(graph, product);
  return !channels.count.varies() && channels.count > 1 &&
         std::ranges::any_of(product.operands, [&](ir::NodeId each) { return needs_copy(graph, each, channels); });
}

ir::NodeId add_channels_last_product(ir::Graph& graph, const ir::Node& product) {
  const Channels channels(graph, product);
  ir::Node copy = product;
  for (ir::NodeId& operand : copy.operands) {
    if (needs_copy(graph, operand, channels)) operand = on_copy(graph, operand, channels);
  }
  return graph.intern(std::move(copy));
}

}  // namespace fusechain::plan
