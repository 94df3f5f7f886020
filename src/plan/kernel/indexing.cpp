#include "plan/kernel/indexing.hpp"

#include <algorithm>
#include <stdexcept>

namespace fusechain::plan {
namespace {

/// Splits `flat` into the part below `extent` and the quotient that is left in `flat`; none if a carry could cross.
std::optional<Affine> take_digit(Affine& flat, const Size& extent, const Axes& axes) {
  const ir::Division of_offset = divide(flat.offset(), extent);
  Affine digit(of_offset.remainder);
  Affine quotient(of_offset.quotient);
  for (const int axis : members(flat.varies())) {
    const Size stride = flat.stride(axis);
    if (is_multiple(stride, extent)) {
      quotient += Affine::of_axis(axis, stride / extent);
      continue;
    }
    const auto [inner, left] = divide(extent, stride.at_capacity() < 0 ? -stride : stride);
    if (left == 0 && inner.least() > 1 && is_always_below(inner, axes[axis]) && is_multiple(axes[axis], inner))
      throw SplitAxis{axis, inner};
    digit += Affine::of_axis(axis, stride);
  }
  if (digit.lowest(axes).least() < 0 || !is_always_below(digit.highest(axes), extent)) return std::nullopt;
  flat = quotient;
  return digit;
}

std::optional<Index> reshape_index(const Index& index, const ir::Shape& from, const ir::Shape& to, const Axes& axes) {
  Index result(to.size());
  for (const ReshapeSegment& segment : reshape_segments(from, to)) {
    Affine flat;
    for (int dim = segment.from_begin; dim < segment.from_end; ++dim) {
      if (from[dim] > 1) flat = flat * from[dim] + index[dim];
    }
    for (int dim = segment.to_end - 1; dim > segment.to_begin; --dim) {
      const std::optional<Affine> digit = take_digit(flat, to[dim], axes);
      if (!digit) return std::nullopt;
      result[dim] = *digit;
    }
    result[segment.to_begin] = flat;
  }
  return result;
}

Index pull_window(const ir::Window& window, Index index) {
  if (window.spread != 1) throw std::logic_error("a Window with a spread has escaped separate_phases");
  const auto position = index.begin() + window.dim;
  *position = *position * window.stride + position[1] * window.dilation + Affine(window.offset);
  index.erase(position + 1);
  return index;
}

/// Only windows that tile their operand can follow it.
std::optional<Index> push_window(const ir::Window& window, std::int64_t taps, Index index, const Axes& axes) {
  const bool tiles = window.stride == taps && (window.dilation == 1 || taps == 1) && window.offset == 0;
  if (!tiles || window.spread != 1) return std::nullopt;
  Affine position = index[window.dim];
  for (const int axis : members(position.varies())) {
    const auto [inner, left] = ir::divide(taps, position.stride(axis));
    if (left == 0 && inner > 1 && axes[axis] > inner) throw SplitAxis{axis, inner};
  }
  const std::optional<Affine> tap = take_digit(position, taps, axes);
  if (!tap) return std::nullopt;
  index[window.dim] = *tap;
  index.insert(index.begin() + window.dim, position);
  return index;
}

/// A flip is its own inverse.
Index flipped(Index index, const ir::View& flip, const ir::Shape& shape) {
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    if (flip.parameters[dim] == 1) index[dim] = Affine(shape[dim] - 1) + index[dim] * -1;
  }
  return index;
}

/// Whether a slice takes no more than part of the last step of each dimension's slowest axis, like a ragged split.
bool only_trims(const ir::View& slice, const ir::Shape& shape, const Index& index, const Axes& axes) {
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const std::vector<int> order = index[dim].axes_by_stride();
    const Size last_step = order.empty() ? Size() : index[dim].stride(order.back()) * (axes[order.back()] - 1);
    if (slice.parameters[dim] != 0 || !is_always_below(last_step, shape[dim])) return false;
  }
  return true;
}

}  // namespace

Domain::Domain(const ir::Shape& shape) : axes_of_dim_(shape.size()) {
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] == 1) continue;
    axes_of_dim_[dim].push_back(static_cast<int>(axes_.size()));
    axes_.push_back(shape[dim]);
  }
}

bool Domain::split(const SplitAxis& request) {
  for (std::vector<int>& list : axes_of_dim_) {
    const auto place = std::ranges::find(list, request.axis);
    if (place == list.end()) continue;
    if (!is_multiple(axes_[request.axis], request.inner) && request.axis != list.back()) return false;
    list.insert(place + 1, static_cast<int>(axes_.size()));
    axes_.push_back(-(-axes_[request.axis] / request.inner));  // rounds up
    axes_[request.axis] = request.inner;
    return true;
  }
  return false;
}

Index Domain::index() const {
  Index index;
  for (const std::vector<int>& list : axes_of_dim_) {
    Affine& position = index.emplace_back();
    Size unit = 1;
    for (const int axis : list) {
      position += Affine::of_axis(axis, unit);
      unit *= axes_[axis];
    }
  }
  return index;
}

std::optional<Index> pull_index(const ir::Graph& graph, ir::NodeId node, const Index& index, const Axes& axes) {
  if (const auto* window = graph[node].as<ir::Window>()) return pull_window(*window, index);
  const auto& view = std::get<ir::View>(graph[node].primitive);
  const ir::Shape& operand_shape = graph[graph[node].operands[0]].shape;
  if (view.kind == ir::View::Kind::reshape) return reshape_index(index, graph[node].shape, operand_shape, axes);
  if (view.kind == ir::View::Kind::flip) return flipped(index, view, operand_shape);
  Index result(index.size());
  for (std::size_t dim = 0; dim < index.size(); ++dim) {
    if (view.kind == ir::View::Kind::permute) {
      result[view.parameters[dim]] = index[dim];
    } else if (view.kind == ir::View::Kind::slice) {
      result[dim] = index[dim] + Affine(view.parameters[dim]);
    } else if (view.kind == ir::View::Kind::step) {
      result[dim] = index[dim] * view.parameters[dim];
    } else if (operand_shape[dim] > 1) {
      result[dim] = index[dim];
    }
  }
  return result;
}

std::optional<Index> push_index(const ir::Graph& graph, ir::NodeId node, const Index& operand_index, const Axes& axes) {
  const ir::Shape& shape = graph[node].shape;
  std::optional<Index> index;
  if (const auto* window = graph[node].as<ir::Window>()) {
    index = push_window(*window, shape[window->dim + 1], operand_index, axes);
  } else if (const auto& view = std::get<ir::View>(graph[node].primitive); view.kind == ir::View::Kind::reshape) {
    index = reshape_index(operand_index, graph[graph[node].operands[0]].shape, shape, axes);
  } else if (view.kind == ir::View::Kind::permute) {
    index.emplace();
    for (const std::int64_t dim : view.parameters) index->push_back(operand_index[dim]);
  } else if (view.kind == ir::View::Kind::flip) {
    index = flipped(operand_index, view, shape);
  } else if (view.kind == ir::View::Kind::slice && only_trims(view, shape, operand_index, axes)) {
    index = operand_index;
  }
  return index && covers(*index, shape, axes) ? index : std::nullopt;
}

bool covers(const Index& index, const ir::Shape& shape, const Axes& axes) {
  AxisSet seen = 0;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) {
    const Affine position = runs_backwards(index[dim]) ? Affine(shape[dim] - 1) + index[dim] * -1 : index[dim];
    Size reach = 1;
    for (const int axis : position.axes_by_stride()) {
      if (has(seen, axis) || position.stride(axis) != reach) return false;
      seen |= only(axis);
      reach *= axes[axis];
    }
    if (position.offset() != 0 || (reach - shape[dim]).least() < 0) return false;
  }
  return true;
}

bool runs_backwards(const Affine& position) {
  return position.varies() != 0 && position.stride(std::countr_zero(position.varies())).at_capacity() < 0;
}

AxisSet varies(const Index& index) {
  AxisSet set = 0;
  for (const Affine& position : index) set |= position.varies();
  return set;
}

std::vector<ReshapeSegment> reshape_segments(const ir::Shape& from, const ir::Shape& to) {
  std::vector<ReshapeSegment> segments;
  int i = 0;
  int j = 0;
  while (true) {
    while (i < std::ssize(from) && from[i] == 1) ++i;
    while (j < std::ssize(to) && to[j] == 1) ++j;
    if (i == std::ssize(from)) return segments;
    const int from_begin = i;
    const int to_begin = j;
    Size from_count = from[i++];
    Size to_count = to[j++];
    while (from_count != to_count) {
      if (from_count.at_capacity() < to_count.at_capacity()) {
        from_count *= from[i++];
      } else {
        to_count *= to[j++];
      }
    }
    segments.push_back({from_begin, i, to_begin, j});
  }
}

}  // namespace fusechain::plan
