// Convolutions on copies that a main loop can read in whole vectors.
#include <algorithm>
#include <numeric>
#include <set>

#include "ir/extents.hpp"
#include "ir/layout.hpp"
#include "plan/kernel/kernel.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {
namespace {

struct Channels {
  Channels(const ir::Node& operand, int dim)
      : dim(dim),
        count(operand.shape[dim]),
        padded(round_up(count.at_capacity(), kVectorBytes / size_of(operand.dtype))) {}

  int dim;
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

/// A convolution sums over its channels first. In a sum over pixels, each operand has its own, just before the pixels.
std::optional<Channels> channels_of(const ir::Graph& graph, const ir::Node& product, int which) {
  const std::vector<int>& dims = product.as<ir::Contract>()->dims;
  const ir::Node& operand = graph[product.operands[which]];
  int dim = dims.size() > 1 ? dims[0] : -1;
  if (sums_pixels(graph, product)) {
    const ir::Shape& own = graph[graph.unexpanded(product.operands[which])].shape;
    const ir::Shape& other = graph[graph.unexpanded(product.operands[1 - which])].shape;
    const int pixels = dims[dims[0] == 0 && dims.size() > 1 ? 1 : 0];
    for (dim = pixels - 1; dim >= 0 && (own[dim] == 1 || other[dim] != 1);) --dim;
  }
  if (dim < 0 || operand.shape[dim].varies() || operand.shape[dim] == 1) return std::nullopt;
  return Channels(operand, dim);
}

bool needs_copy(const ir::Graph& graph, ir::NodeId operand, const Channels& channels) {
  std::ptrdiff_t dim = channels.dim;
  for (; is_view(graph[operand]); operand = graph[operand].operands[0]) {
    const auto* view = graph[operand].as<ir::View>();
    if (keeps_channels(graph, graph[operand], static_cast<int>(dim))) continue;
    if (view == nullptr) return true;
    if (view->kind == ir::View::Kind::permute) dim = view->parameters[dim];
    if (view->kind != ir::View::Kind::reshape) continue;
    const ir::Strides before = ir::row_major_strides(graph[graph[operand].operands[0]].shape);
    dim = std::ranges::find(before, ir::row_major_strides(graph[operand].shape)[dim]) - before.begin();
    if (dim == std::ssize(before)) return true;
  }
  return channels.count != channels.padded || ir::natural_strides(graph, operand)[dim] != 1;
}

bool needs_copy(const ir::Graph& graph, const ir::Node& product, int which) {
  const std::optional<Channels> channels = channels_of(graph, product, which);
  return channels && needs_copy(graph, product.operands[which], *channels);
}

ir::NodeId stored_with_last(ir::Graph& graph, ir::NodeId node, int dim) {
  std::vector<std::int64_t> there(graph[node].shape.size());
  std::iota(there.begin(), there.end(), 0);
  std::vector<std::int64_t> back = there;
  std::rotate(there.begin() + dim, there.begin() + dim + 1, there.end());
  std::rotate(back.begin() + dim, back.end() - 1, back.end());
  // A product reads memory, so this Map is stored, and what follows a permute is stored in row-major order.
  return graph.permute(graph.map(ir::Function::round_to, {graph.permute(node, there)}, graph[node].dtype), back);
}

ir::NodeId on_copy(ir::Graph& graph, ir::NodeId operand, const Channels& channels) {
  ir::Node node = graph[operand];
  node.shape[channels.dim] = channels.padded;
  if (keeps_channels(graph, graph[operand], channels.dim)) {
    node.operands = {on_copy(graph, node.operands[0], channels)};
    return graph.intern(std::move(node));
  }
  const ir::NodeId padded = graph.reshape(graph.window(operand, {.dim = channels.dim}, channels.padded, 1), node.shape);
  return stored_with_last(graph, padded, channels.dim);
}

}  // namespace

std::optional<ir::Graph> with_channels_last_intermediates(const ir::Graph& graph) {
  std::vector<bool> follows_convolution;
  for (const ir::Node& node : graph.nodes()) {
    const bool convolves = node.as<ir::Contract>() != nullptr && node.as<ir::Contract>()->dims.size() > 1;
    if (convolves && !sums_pixels(graph, node) && follows_convolution[node.operands[0]] && needs_copy(graph, node, 0)) {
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

std::optional<ir::Graph> store_gradients_channels_last(const ir::Graph& graph) {
  std::set<ir::NodeId> images;
  for (const ir::Node& node : graph.nodes()) {
    if (node.as<ir::Contract>() == nullptr || !sums_pixels(graph, node) || may_stream(graph, node)) continue;
    for (int which = 0; which < 2; ++which) {
      const ir::NodeId source = graph.under_views(node.operands[which]);
      const std::optional<Channels> channels = channels_of(graph, node, which);
      if (channels && channels->count == channels->padded && graph[source].as<ir::Map>() != nullptr &&
          graph[source].shape.size() > 2 && graph[source].shape[1] == channels->count && needs_copy(graph, node, which))
        images.insert(source);
    }
  }
  const auto on_copy = [&](ir::Rewritten& copy, ir::NodeId id) -> std::optional<ir::NodeId> {
    const auto is_image = [&](ir::NodeId operand) { return images.contains(operand); };
    if (graph[id].as<ir::View>() == nullptr || std::ranges::none_of(graph[id].operands, is_image)) return std::nullopt;
    ir::Node view = copy.rewired(graph[id]);
    view.operands = {stored_with_last(copy.graph, view.operands[0], 1)};
    return copy.graph.intern(std::move(view));
  };
  return images.empty() ? std::nullopt : std::optional(ir::rewrite(graph, on_copy).graph);
}

bool may_put_channels_last(const ir::Graph& graph, const ir::Node& product) {
  return needs_copy(graph, product, 0) || needs_copy(graph, product, 1);
}

ir::NodeId add_channels_last_product(ir::Graph& graph, const ir::Node& product, const ChannelsLast& form) {
  ir::Node copy = product;
  ir::Shape terms = graph[product.operands[0]].shape;
  for (int which = 0; which < 2; ++which) {
    ir::NodeId& operand = copy.operands[which];
    if (const std::optional<Channels> channels = channels_of(graph, product, which)) {
      terms[channels->dim] = channels->padded;
      if (copy.shape[channels->dim] != 1) copy.shape[channels->dim] = channels->padded;
      if (needs_copy(graph, operand, *channels)) operand = on_copy(graph, operand, *channels);
    }
  }
  for (ir::NodeId& operand : copy.operands) {
    if (graph[operand].shape != terms) operand = graph.expand(graph.unexpanded(operand), terms);
  }
  const ir::NodeId sums = form.split ? add_split_product(graph, copy, *form.split) : graph.intern(std::move(copy));
  return graph.slice(sums, std::vector<Size>(product.shape.size()), product.shape);
}

}  // namespace fusechain::plan
