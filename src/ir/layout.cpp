#include "ir/layout.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "ir/extents.hpp"

namespace fusechain::ir {
namespace {

/// Slowest first.
std::vector<std::size_t> dims_by_stride(const TensorSpec& spec) {
  std::vector<std::size_t> order(spec.rank());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](std::size_t a, std::size_t b) { return spec.strides()[a] > spec.strides()[b]; });
  return order;
}

std::vector<std::int64_t> channels_last_strides(const Shape& shape) {
  return TensorSpec(f32, shape, channels_last).strides().to_vector();
}

std::vector<std::int64_t> dense_strides_like(const TensorSpec& spec) {
  const Shape shape = spec.shape().to_vector();
  if (spec.is(contiguous)) return row_major_strides(shape);
  if (spec.is(channels_last)) return channels_last_strides(shape);
  std::vector<std::int64_t> strides(spec.rank());
  std::int64_t stride = spec.elements();
  for (const std::size_t dim : dims_by_stride(spec)) strides[dim] = stride /= shape[dim];
  return strides;
}

}  // namespace

std::vector<std::int64_t> natural_strides(const Graph& graph, NodeId id) {
  const Shape& shape = graph[id].shape;
  std::optional<bool> leads_channels_last;  // settled by the first tensor or permute that the search meets
  std::vector<bool> seen(static_cast<std::size_t>(id) + 1);
  for (std::vector<NodeId> pending{id}; !pending.empty();) {
    const auto index = static_cast<std::size_t>(pending.back());
    pending.pop_back();
    if (seen[index]) continue;
    seen[index] = true;

    const Node& node = graph.nodes()[index];
    if (const auto* view = node.as<View>(); view != nullptr && view->kind == View::Kind::permute) {
      leads_channels_last = leads_channels_last.value_or(false);
    } else if (const auto* input = node.as<Input>(); input != nullptr && !node.shape.empty()) {
      const TensorSpec& spec = graph.inputs[static_cast<std::size_t>(input->slot)].spec;
      if (node.shape == shape && !may_overlap_itself(spec)) return dense_strides_like(spec);
      leads_channels_last =
          leads_channels_last.value_or(spec.rank() == shape.size() && spec.is(channels_last) && !spec.is(contiguous));
    } else {
      pending.insert(pending.end(), node.operands.rbegin(), node.operands.rend());
    }
  }
  return leads_channels_last.value_or(false) ? channels_last_strides(shape) : row_major_strides(shape);
}

TensorSpec natural_spec(const Graph& graph, NodeId id) {
  return {graph[id].dtype, graph[id].shape, natural_strides(graph, id)};
}

bool may_overlap_itself(const TensorSpec& spec) {
  if (spec.elements() == 0) return false;
  std::vector<std::size_t> fastest_first = dims_by_stride(spec);
  std::reverse(fastest_first.begin(), fastest_first.end());
  std::int64_t last = 0;
  for (const std::size_t dim : fastest_first) {
    if (spec.shape()[dim] == 1) continue;
    if (spec.strides()[dim] <= last) return true;
    last += (spec.shape()[dim] - 1) * spec.strides()[dim];
  }
  return false;
}

}  // namespace fusechain::ir
