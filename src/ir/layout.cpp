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

const TensorSpec& spec_of_input(const Graph& graph, NodeId id) {
  return graph.inputs[static_cast<std::size_t>(std::get<Input>(graph[id].primitive).slot)].spec;
}

std::optional<NodeId> input_shaped(const Graph& graph, const std::vector<NodeId>& inputs, const Shape& shape) {
  for (const NodeId input : inputs) {
    if (graph[input].shape == shape) return input;
  }
  return std::nullopt;
}

}  // namespace

Lineage trace_lineage(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  if (const auto* view = node.as<View>(); view != nullptr && view->kind == View::Kind::permute) return {id};
  if (node.as<Input>() != nullptr && !node.shape.empty()) {
    return {id, std::make_shared<std::vector<NodeId>>(may_overlap_itself(spec_of_input(graph, id)) ? 0 : 1, id)};
  }
  if (node.operands.empty()) return {};
  Lineage lineage = graph.lineage(node.operands[0]);
  for (std::size_t i = 1; i < node.operands.size(); ++i) {
    const Lineage& other = graph.lineage(node.operands[i]);
    if (!lineage.first) lineage.first = other.first;
    if (other.inputs == lineage.inputs) continue;
    // Along a residual connection, one list starts with the other.
    std::vector<NodeId> added;
    std::copy_if(std::ranges::mismatch(*other.inputs, *lineage.inputs).in1, other.inputs->end(),
                 std::back_inserter(added),
                 [&](NodeId input) { return !input_shaped(graph, *lineage.inputs, graph[input].shape); });
    if (added.empty()) continue;
    added.insert(added.begin(), lineage.inputs->begin(), lineage.inputs->end());
    lineage.inputs = std::make_shared<std::vector<NodeId>>(std::move(added));
  }
  return lineage;
}

std::vector<std::int64_t> natural_strides(const Graph& graph, NodeId id) {
  const Shape& shape = graph[id].shape;
  const Lineage& lineage = graph.lineage(id);
  if (const auto twin = input_shaped(graph, *lineage.inputs, shape))
    return dense_strides_like(spec_of_input(graph, *twin));
  if (lineage.first && graph[*lineage.first].as<Input>() != nullptr) {
    const TensorSpec& spec = spec_of_input(graph, *lineage.first);
    if (spec.rank() == shape.size() && spec.is(channels_last) && !spec.is(contiguous))
      return channels_last_strides(shape);
  }
  return row_major_strides(shape);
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
