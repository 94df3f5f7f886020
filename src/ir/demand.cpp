#include "ir/demand.hpp"

#include <algorithm>

#include "ir/extents.hpp"
#include "process/interrupt.hpp"

namespace fusechain::ir {
namespace {

// Rough costs, in reads of an element of a long line.
constexpr double kMapWork = 10;
constexpr double kLineWork = 100;
constexpr double kScatterWork = 50;  // to sort, and later find, an element that has no neighbour

/// Whether a node that is neither a View nor a Window has to be computed.
bool is_computed(const Node& node) { return !node.operands.empty(); }

}  // namespace

void Positions::add(const Line& line) {
  const auto append = [&](std::int64_t begin, std::int64_t end) {
    if (!runs_.empty() && runs_.back().begin <= begin && begin <= runs_.back().end) {
      runs_.back().end = std::max(runs_.back().end, end);
    } else {
      runs_.push_back({begin, end, 0});
    }
  };
  if (line.step <= 1) {
    append(line.start, line.start + (line.count - 1) * line.step + 1);
  } else {
    for (std::int64_t i = 0; i < line.count; ++i) append(line.start + i * line.step, line.start + i * line.step + 1);
  }
  if (runs_.size() > 2 * settled_ + 4096) settle();  // windows ask for each element many times
}

void Positions::settle() {
  std::sort(runs_.begin(), runs_.end(), [](const Run& a, const Run& b) { return a.begin < b.begin; });
  settled_ = 0;
  for (const Run run : runs_) {
    Run* last = settled_ > 0 ? &runs_[settled_ - 1] : nullptr;
    if (last != nullptr && run.begin <= last->end) {
      last->end = std::max(last->end, run.end);
    } else {
      runs_[settled_++] = {run.begin, run.end, last != nullptr ? last->rank + last->end - last->begin : 0};
    }
  }
  runs_.resize(settled_);
}

std::int64_t Positions::size() const {
  return runs_.empty() ? 0 : runs_.back().rank + runs_.back().end - runs_.back().begin;
}

const Positions::Run& Positions::run_of(std::int64_t position) const {
  return *std::partition_point(runs_.begin(), runs_.end(), [&](const Run& run) { return run.end <= position; });
}

Group::Group(const Graph& graph, const Node& node) {
  const Shape& shape = graph[node.operands[0]].shape;
  const std::vector<std::int64_t> strides = numbers_of(row_major_strides(shape));
  for (std::size_t dim = shape.size(); dim-- > 0;) {
    if (shape[dim] > 1) (node.shape[dim] == 1 ? across_ : kept_).push_back({shape[dim], strides[dim]});
  }
  if (across_.empty()) return;
  // Each line is traced anew, so take the fastest axis unless it is short.
  constexpr std::int64_t kLongEnough = 32;
  const auto along = std::max_element(across_.begin(), across_.end(), [&](const Axis& a, const Axis& b) {
    return std::min(a.extent, kLongEnough) < std::min(b.extent, kLongEnough);
  });
  along_ = *along;
  across_.erase(along);
  for (const Axis& axis : across_) lines_ *= axis.extent;
}

Line Group::line(std::int64_t position, std::int64_t index) const {
  const auto offset = [](const std::vector<Axis>& axes, std::int64_t rest) {
    std::int64_t sum = 0;
    for (const Axis& axis : axes) {
      sum += rest % axis.extent * axis.stride;
      rest /= axis.extent;
    }
    return sum;
  };
  return {offset(kept_, position) + offset(across_, index), along_.stride, along_.extent};
}

Line Group::neighbours(std::int64_t position, std::int64_t most) const {
  const Axis axis = kept_.empty() ? Axis{1, 0} : kept_[0];
  return {line(position, 0).start, axis.stride, std::min(most, axis.extent - position % axis.extent)};
}

std::vector<Line> scanned_lines(const Node& node, const Positions& positions) {
  const auto dim = static_cast<std::size_t>(node.as<Scan>()->dim);
  const std::int64_t extent = node.shape[dim];
  const std::int64_t stride = row_major_strides(node.shape)[dim];
  Positions starts;
  for (const Positions::Run& run : positions.runs()) {
    for (std::int64_t at = run.begin; at < run.end; ++at) starts.add({at - at / stride % extent * stride, 1, 1});
  }
  starts.settle();
  std::vector<Line> lines;
  for (const Positions::Run& run : starts.runs()) {
    for (std::int64_t start = run.begin; start < run.end; ++start) lines.push_back({start, stride, extent});
  }
  return lines;
}

void for_each_piece(const Graph& graph, const Node& node, const Positions::Run& run,
                    const std::function<void(NodeId, const Line&, std::int64_t)>& visit) {
  const auto dim = static_cast<std::size_t>(node.as<Concat>()->dim);
  const std::int64_t inner = row_major_strides(node.shape)[dim];
  const std::int64_t row_length = inner * node.shape[dim];
  for (std::int64_t row = run.begin / row_length, start = row * row_length; start < run.end; ++row) {
    for (const NodeId operand : node.operands) {
      const std::int64_t length = inner * graph[operand].shape[dim];
      const std::int64_t first = std::max(start, run.begin);
      const std::int64_t end = std::min(start + length, run.end);
      if (first < end) visit(operand, {row * length + first - start, 1, end - first}, first - run.begin);
      start += length;
    }
  }
}

Demand find_demand(const Graph& graph, Tracer& tracer, const std::vector<Request>& requests, double limit) {
  Demand demand{std::vector<Positions>(graph.nodes().size())};
  const auto need = [&](NodeId id, const Line& line) {
    if (!is_computed(graph[tracer.origin(id)])) return;
    process::check_interrupt();
    for (const Piece& piece : tracer.trace(id, line)) {
      if (piece.node != tracer.origin(id)) continue;
      demand.positions[static_cast<std::size_t>(piece.node)].add(piece.line);
      if (piece.line.step > 1) demand.work += kScatterWork * static_cast<double>(piece.line.count);
    }
  };
  const auto need_operands = [&](const Node& node, const Positions& wanted) {
    if (node.as<Concat>() != nullptr) {
      for (const Positions::Run& run : wanted.runs())
        for_each_piece(graph, node, run, [&](NodeId piece, const Line& line, std::int64_t) { need(piece, line); });
      return;
    }
    for (std::size_t i = 0; i < node.operands.size(); ++i) {
      // Which elements an index picks is not known yet.
      const bool is_source = i == 0 && node.as<Gather>() != nullptr;
      const bool is_scattered = i > 0 && node.as<Scatter>() != nullptr;
      if (is_source || is_scattered) {
        need(node.operands[i], {0, 1, element_count(graph[node.operands[i]].shape)});
        continue;
      }
      for (const Positions::Run& run : wanted.runs()) need(node.operands[i], {run.begin, 1, run.end - run.begin});
    }
  };
  for (const Request& request : requests) need(request.node, request.line);

  for (std::size_t index = graph.nodes().size(); index-- > 0;) {
    Positions& wanted = demand.positions[index];
    wanted.settle();
    if (wanted.size() == 0) continue;
    const Node& node = graph.nodes()[index];
    if (node.as<Scan>() != nullptr) {
      for (const Line& line : scanned_lines(node, wanted)) {
        if ((demand.work += kScatterWork * static_cast<double>(line.count)) > limit) return demand;
        wanted.add(line);
      }
      wanted.settle();
    }
    if (node.as<Reduce>() != nullptr || node.as<Contract>() != nullptr) {
      const Group group(graph, node);
      demand.work += static_cast<double>(wanted.size()) *
                     (static_cast<double>(group.size()) + kLineWork * static_cast<double>(group.lines()));
      for (const NodeId operand : node.operands) {
        if (!is_computed(graph[tracer.origin(operand)])) continue;
        for (const Positions::Run& run : wanted.runs()) {
          for (std::int64_t position = run.begin; position < run.end && demand.work <= limit; ++position) {
            for (std::int64_t i = 0; i < group.lines(); ++i) need(operand, group.line(position, i));
          }
        }
      }
    } else if ((demand.work += kMapWork * static_cast<double>(wanted.size())) <= limit) {
      need_operands(node, wanted);
    }
    if (demand.work > limit) break;
  }
  return demand;
}

Demand full_demand(const Graph& graph, const Tracer& tracer, const std::vector<NodeId>& results) {
  Demand demand{std::vector<Positions>(graph.nodes().size())};
  const auto need = [&](NodeId id) {
    const Node& origin = graph[tracer.origin(id)];
    if (is_computed(origin))
      demand.positions[static_cast<std::size_t>(tracer.origin(id))].add({0, 1, element_count(origin.shape)});
  };
  std::for_each(results.begin(), results.end(), need);
  for (std::size_t index = graph.nodes().size(); index-- > 0;) {
    const std::vector<NodeId>& operands = graph.nodes()[index].operands;
    if (demand.positions[index].size() > 0) std::for_each(operands.begin(), operands.end(), need);
  }
  return demand;
}

}  // namespace fusechain::ir
