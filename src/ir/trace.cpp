#include "ir/trace.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

#include "ir/extents.hpp"

namespace fusechain::ir {
namespace {

/// For a Window, position and tap get zero, since they move in a way that needs a bounds check.
std::vector<std::int64_t> strides_in_operand(const Node& node, const Shape& operand) {
  const std::vector<std::int64_t> dense = numbers_of(row_major_strides(operand));
  std::vector<std::int64_t> strides = dense;
  if (const auto* window = node.as<Window>()) {
    strides[static_cast<std::size_t>(window->dim)] = 0;
    strides.insert(strides.begin() + window->dim, 0);
    return strides;
  }
  const View& view = *node.as<View>();
  for (std::size_t dim = 0; dim < strides.size(); ++dim) {
    if (view.kind == View::Kind::permute) strides[dim] = dense[static_cast<std::size_t>(view.parameters[dim])];
    if (view.kind == View::Kind::expand && operand[dim] == 1) strides[dim] = 0;
    if (view.kind == View::Kind::step) strides[dim] *= view.parameters[dim];
    if (view.kind == View::Kind::flip && view.parameters[dim] == 1) strides[dim] = -dense[dim];
  }
  return strides;
}

std::int64_t dot(const auto& a, const std::vector<std::int64_t>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), std::int64_t{0});
}

}  // namespace

Tracer::Tracer(const Graph& graph, std::vector<std::vector<std::int64_t>> input_strides) : graph_(graph) {
  for (const Node& node : graph.nodes()) {
    const bool is_lazy = node.as<View>() != nullptr || node.as<Window>() != nullptr;
    origins_.push_back(is_lazy ? origin(node.operands[0]) : static_cast<NodeId>(origins_.size()));
    strides_.emplace_back();
    if (is_lazy) strides_.back() = strides_in_operand(node, graph[node.operands[0]].shape);
    if (const auto* input = node.as<Input>())
      strides_.back() = std::move(input_strides[static_cast<std::size_t>(input->slot)]);
  }
}

std::span<const Piece> Tracer::trace(NodeId id, const Line& line) {
  pieces_.clear();
  pending_.push_back({id, line, 0});
  while (!pending_.empty()) {
    const Piece piece = pending_.back();
    pending_.pop_back();
    const std::int64_t done = follow(piece);
    if (const Line& whole = piece.line; done < whole.count) {
      pending_.push_back(
          {piece.node, {whole.start + done * whole.step, whole.step, whole.count - done}, piece.first + done});
    }
  }
  return pieces_;
}

/// Finds the line's coordinates, and returns how many of its elements come before one of them wraps around.
std::int64_t Tracer::straighten(const Shape& shape, const Line& line) {
  coordinates_.resize(shape.size());
  direction_.resize(shape.size());
  std::int64_t start = line.start;
  std::int64_t step = line.count > 1 ? line.step : 0;
  std::int64_t count = line.count;
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    const std::int64_t extent = shape[dim];
    coordinates_[dim] = start % extent;
    direction_[dim] = step % extent;
    start /= extent;
    step /= extent;
    if (direction_[dim] != 0) count = std::min(count, (extent - 1 - coordinates_[dim]) / direction_[dim] + 1);
  }
  return count;
}

Line Tracer::flatten(const std::vector<std::int64_t>& strides, std::int64_t offset, std::int64_t count) const {
  return {offset + dot(coordinates_, strides), dot(direction_, strides), count};
}

/// Takes the beginning of a piece one node down, and returns how many elements that covered.
std::int64_t Tracer::follow(const Piece& piece) {
  const Node& node = graph_[piece.node];
  const std::vector<std::int64_t>& strides = strides_[static_cast<std::size_t>(piece.node)];
  const auto* view = node.as<View>();
  if (view != nullptr && view->kind == View::Kind::reshape) {
    pending_.push_back({node.operands[0], piece.line, piece.first});
    return piece.line.count;
  }
  if (origin(piece.node) == piece.node && node.as<Input>() == nullptr) {
    pieces_.push_back(piece);
    return piece.line.count;
  }

  const std::int64_t count = straighten(node.shape, piece.line);
  if (const auto* window = node.as<Window>()) return follow_window(piece, *window, count);
  if (view == nullptr) {
    pieces_.push_back({piece.node, flatten(strides, 0, count), piece.first});
  } else if (view->kind == View::Kind::flip) {
    std::int64_t offset = 0;
    for (std::size_t dim = 0; dim < strides.size(); ++dim)
      offset -= std::min<std::int64_t>(strides[dim], 0) * (node.shape[dim] - 1);
    Line line = flatten(strides, offset, count);
    if (line.step < 0) line = {line.start, 0, 1};
    pending_.push_back({node.operands[0], line, piece.first});
    return line.count;
  } else {
    const std::int64_t offset = view->kind == View::Kind::slice ? dot(view->parameters, strides) : 0;
    pending_.push_back({node.operands[0], flatten(strides, offset, count), piece.first});
  }
  return count;
}

std::int64_t Tracer::follow_window(const Piece& piece, const Window& window, std::int64_t count) {
  const NodeId operand = graph_[piece.node].operands[0];
  const Shape& shape = graph_[operand].shape;
  const auto dim = static_cast<std::size_t>(window.dim);
  const std::int64_t at = coordinates_[dim] * window.stride + coordinates_[dim + 1] * window.dilation + window.offset;
  std::int64_t step = direction_[dim] * window.stride + direction_[dim + 1] * window.dilation;
  if (step < 0 || step % window.spread != 0) {
    count = 1;
    step = 0;
  }

  const std::int64_t index = at / window.spread;
  if (at < 0 || at % window.spread != 0 || index >= shape[dim]) {
    if (at < 0 && step > 0) count = std::min(count, (step - 1 - at) / step);
    pieces_.push_back({piece.node, {0, 0, count}, piece.first});
    return count;
  }
  step /= window.spread;
  if (step > 0) count = std::min<std::int64_t>(count, (shape[dim] - 1 - index) / step + 1);
  const std::int64_t pitch =
      std::accumulate(shape.begin() + window.dim + 1, shape.end(), std::int64_t{1}, std::multiplies<>());
  Line line = flatten(strides_[static_cast<std::size_t>(piece.node)], index * pitch, count);
  line.step += step * pitch;
  pending_.push_back({operand, line, piece.first});
  return count;
}

}  // namespace fusechain::ir
