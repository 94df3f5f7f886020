#include "ir/interpreter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

#include <fusechain/error.hpp>

#include "ir/demand.hpp"
#include "ir/extents.hpp"
#include "process/interrupt.hpp"

namespace fusechain::ir {
namespace {

/// How many elements are read at a time, so that no operand is ever copied whole.
constexpr std::int64_t kChunk = 2048;
constexpr std::int64_t kShortLine = 64;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class Visit>
void for_each_chunk(const Line& line, const Visit& visit) {
  for (std::int64_t done = 0; done < line.count; done += kChunk) {
    visit(Line{line.start + done * line.step, line.step, std::min(kChunk, line.count - done)});
  }
}

std::vector<std::vector<std::int64_t>> strides_of(const std::vector<Source>& sources) {
  std::vector<std::vector<std::int64_t>> strides;
  for (const Source& source : sources) strides.push_back(source.strides);
  return strides;
}

/// The next element of a Scan.
Element continued(const Node& scan, Element so_far, Element next) {
  const Statistic statistic = scan.as<Scan>()->statistic;
  if (statistic != Statistic::log_sum_exp)
    return apply(step_of(statistic, scan.dtype), std::array{so_far, next}, scan.dtype);
  const double a = so_far.real();
  const double b = next.real();
  return std::isinf(a) && a == b ? next : Element(std::max(a, b) + std::log1p(std::exp(-std::abs(a - b))));
}

std::vector<std::int64_t> coordinates_of(std::int64_t position, const Shape& shape) {
  std::vector<std::int64_t> coordinates(shape.size());
  for (std::size_t dim = shape.size(); dim-- > 0; position /= shape[dim]) coordinates[dim] = position % shape[dim];
  return coordinates;
}

class Interpreter {
  using Elements = std::vector<Element>;

 public:
  Interpreter(const Graph& graph, const std::vector<Source>& sources)
      : graph_(graph), sources_(sources), tracer_(graph, strides_of(sources)), values_(graph.nodes().size()) {
    buffers_.fill(Elements(kChunk));
  }

  Tracer& tracer() { return tracer_; }

  /// Computes what is demanded, and keeps only what reading `results` needs.
  void run(Demand demand, const std::vector<NodeId>& results) {
    positions_ = std::move(demand.positions);
    std::vector<std::size_t> last_use(positions_.size());
    for (std::size_t index = 0; index < positions_.size(); ++index) {
      if (positions_[index].size() == 0) continue;
      for (const NodeId operand : graph_.nodes()[index].operands) last_use[holder(operand)] = index;
    }
    for (const NodeId result : results) last_use[holder(result)] = positions_.size();

    for (std::size_t index = 0; index < positions_.size(); ++index) {
      if (positions_[index].size() == 0) continue;
      const Node& node = graph_.nodes()[index];
      values_[index] = compute(node, positions_[index]);
      for (const NodeId operand : node.operands) {
        if (last_use[holder(operand)] == index) values_[holder(operand)] = Elements();
      }
    }
  }

  /// Appends a line of a node.
  void collect(NodeId id, const Line& line, Results& results) {
    const DType dtype = graph_[id].dtype;
    for_each_chunk(line, [&](const Line& chunk) {
      read(id, chunk, buffers_[0].data());
      for (const Element element : std::span(buffers_[0]).first(chunk.count)) {
        results.values.push_back(to_double(dtype, element));
        if (is_integer(dtype)) results.integers.push_back(element.whole());
      }
    });
  }

 private:
  void read(NodeId id, const Line& line, Element* out) {
    process::check_interrupt();
    for (const Piece& piece : tracer_.trace(id, line)) {
      const Node& node = graph_[piece.node];
      if (const auto* input = node.as<Input>()) {
        sources_[static_cast<std::size_t>(input->slot)].read(piece.line, out + piece.first);
      } else if (const auto* constant = node.as<Constant>()) {
        std::fill_n(out + piece.first, piece.line.count, constant->value);
      } else if (const auto* window = node.as<Window>()) {
        std::fill_n(out + piece.first, piece.line.count, element_of(node.dtype, window->fill));
      } else if (node.as<Iota>() != nullptr) {
        for (std::int64_t i = 0; i < piece.line.count; ++i)
          out[piece.first + i] = Element(piece.line.start + i * piece.line.step);
      } else {
        read_computed(static_cast<std::size_t>(piece.node), piece.line, out + piece.first);
      }
    }
  }

  [[nodiscard]] std::size_t holder(NodeId id) const { return static_cast<std::size_t>(tracer_.origin(id)); }

  void read_computed(std::size_t index, const Line& line, Element* out) const {
    const Element* values = values_[index].data();
    const Positions::Run* run = &positions_[index].run_of(line.start);
    for (std::int64_t i = 0, position = line.start; i < line.count; ++i, position += line.step) {
      if (position >= run->end) run = &positions_[index].run_of(position);
      out[i] = values[run->rank + position - run->begin];
    }
  }

  /// Reads a chunk of each operand into its buffer.
  void read_operands(const Node& node, const Line& chunk) {
    for (std::size_t i = 0; i < node.operands.size(); ++i) read(node.operands[i], chunk, buffers_[i].data());
  }

  Elements compute(const Node& node, const Positions& wanted) {
    if (node.as<Map>() != nullptr) return compute_map(node, wanted);
    if (node.as<Scan>() != nullptr) return compute_scan(node, wanted);
    if (node.as<Concat>() != nullptr) return compute_concat(node, wanted);
    if (node.as<Gather>() != nullptr) return compute_gather(node, wanted);
    return node.as<Scatter>() != nullptr ? compute_scatter(node, wanted) : compute_groups(node, wanted);
  }

  Elements compute_concat(const Node& node, const Positions& wanted) {
    Elements values(static_cast<std::size_t>(wanted.size()));
    for (const Positions::Run& run : wanted.runs()) {
      for_each_piece(graph_, node, run, [&](NodeId piece, const Line& line, std::int64_t done) {
        read(piece, line, values.data() + run.rank + done);
      });
    }
    return values;
  }

  /// The row-major positions in the first operand of a Gather or Scatter that a chunk of its indices names.
  std::vector<std::int64_t> indexed_positions(const Node& node, const std::vector<IndexRange>& ranges,
                                              const Line& chunk) {
    const Shape& shape = graph_[node.operands[0]].shape;
    std::vector<std::int64_t> positions(static_cast<std::size_t>(chunk.count));
    for (std::size_t dim = 0; dim < shape.size(); ++dim) {
      const NodeId indices = index_operand(node, dim);
      const std::int64_t extent = shape[dim];
      const std::int64_t least = ranges[dim] == IndexRange::wrapping ? -extent : 0;
      read(indices, chunk, buffers_[0].data());
      for (std::int64_t i = 0; i < chunk.count; ++i) {
        const std::int64_t index = buffers_[0][i].whole();
        if (index < least || index >= extent) refuse_index(node, indices, chunk.start + i, index, least, extent);
        positions[i] = positions[i] * extent + (index < 0 ? index + extent : index);
      }
    }
    return positions;
  }

  /// The position is that in the tensor of which the indices are a broadcast.
  [[noreturn]] void refuse_index(const Node& node, NodeId indices, std::int64_t position, std::int64_t index,
                                 std::int64_t least, std::int64_t extent) const {
    NodeId given = graph_.unexpanded(indices);
    const std::vector<std::int64_t> coordinates = coordinates_of(position, graph_[indices].shape);
    position = 0;
    for (std::size_t dim = 0; const std::int64_t length : graph_[given].shape)
      position = position * length + coordinates[dim++] % length;
    if (const auto* view = graph_[given].as<View>(); view != nullptr && view->kind == View::Kind::reshape)
      given = graph_[given].operands[0];
    throw InputError(fmt::format("{}: an index must be from {} to {}, got {} at position {}", node.origin, least,
                                 extent - 1, index, format_list(coordinates_of(position, graph_[given].shape))));
  }

  Elements compute_gather(const Node& node, const Positions& wanted) {
    Elements values(static_cast<std::size_t>(wanted.size()));
    Element* out = values.data();
    for (const Positions::Run& run : wanted.runs()) {
      for_each_chunk({run.begin, 1, run.end - run.begin}, [&](const Line& chunk) {
        const std::vector<std::int64_t> positions = indexed_positions(node, node.as<Gather>()->ranges, chunk);
        for (std::int64_t i = 0, count = 1; i < chunk.count; i += count, out += count) {
          for (count = 1; i + count < chunk.count && positions[i + count] == positions[i] + count;) ++count;
          read(node.operands[0], {positions[i], 1, count}, out);
        }
      });
    }
    return values;
  }

  Elements compute_scatter(const Node& node, const Positions& wanted) {
    Elements values(static_cast<std::size_t>(wanted.size()));
    for (const Positions::Run& run : wanted.runs())
      read(node.operands[0], {run.begin, 1, run.end - run.begin}, values.data() + run.rank);
    for_each_chunk({0, 1, element_count(graph_[node.operands[1]].shape)}, [&](const Line& chunk) {
      read(node.operands[1], chunk, buffers_[1].data());
      for (std::size_t i = 0;
           const std::int64_t position : indexed_positions(node, node.as<Scatter>()->ranges, chunk)) {
        const Element written = buffers_[1][i++];
        if (wanted.contains(position)) values[wanted.rank_of(position)] = written;
      }
    });
    return values;
  }

  Elements compute_map(const Node& node, const Positions& wanted) {
    const auto meaning = row_of(node.as<Map>()->function).meaning;
    Elements values(static_cast<std::size_t>(wanted.size()));
    Element* out = values.data();
    const Element* a = buffers_[0].data();
    const Element* b = buffers_[1].data();
    const Element* c = buffers_[2].data();
    for (const Positions::Run& run : wanted.runs()) {
      for_each_chunk({run.begin, 1, run.end - run.begin}, [&](const Line& chunk) {
        read_operands(node, chunk);
        for (std::int64_t i = 0; i < chunk.count; ++i) *out++ = meaning(a[i], b[i], c[i], node.dtype);
      });
    }
    return values;
  }

  Elements compute_scan(const Node& node, const Positions& wanted) {
    Elements values(static_cast<std::size_t>(wanted.size()));
    for (const Line& line : scanned_lines(node, wanted)) {
      std::optional<Element> so_far;
      for_each_chunk(line, [&](const Line& chunk) {
        read_operands(node, chunk);
        for (std::int64_t i = 0, position = chunk.start; i < chunk.count; ++i, position += chunk.step) {
          const Element x = buffers_[0][static_cast<std::size_t>(i)];
          so_far = so_far ? continued(node, *so_far, x) : x;
          values[wanted.rank_of(position)] = *so_far;
        }
      });
    }
    return values;
  }

  Elements compute_groups(const Node& node, const Positions& wanted) {
    const Group group(graph_, node);
    Elements values;
    values.reserve(static_cast<std::size_t>(wanted.size()));
    for (const Positions::Run& run : wanted.runs()) {
      for (std::int64_t position = run.begin; position < run.end;) {
        const Line row = group.neighbours(position, std::min(kChunk, run.end - position));
        if (node.as<Contract>() != nullptr && group.size() / group.lines() < std::min(row.count, kShortLine)) {
          values.resize(values.size() + static_cast<std::size_t>(row.count));
          contract_row(node, group, row, values.data() + values.size() - row.count);
        } else {
          for (std::int64_t i = 0; i < row.count; ++i)
            values.push_back(is_integer(node.dtype) ? combine_integers(node, group, position + i)
                                                    : Element(combine(node, group, position + i)));
        }
        position += row.count;
      }
    }
    return values;
  }

  /// Sums in the order of `combine`, but for a row of results at once: a convolution's own lines are short.
  void contract_row(const Node& node, const Group& group, const Line& row, Element* out) {
    const Element* a = buffers_[0].data();
    const Element* b = buffers_[1].data();
    for (std::int64_t index = 0; index < group.lines(); ++index) {
      const Line terms = group.line(0, index);
      for (std::int64_t term = 0; term < terms.count; ++term) {
        read_operands(node, {row.start + terms.start + term * terms.step, row.step, row.count});
        for (std::int64_t i = 0; i < row.count; ++i) out[i] = Element(out[i].real() + a[i].real() * b[i].real());
      }
    }
  }

  Element combine_integers(const Node& node, const Group& group, std::int64_t position) {
    const auto step = row_of(step_of(node.as<Reduce>()->statistic, node.dtype)).meaning;
    std::optional<Element> so_far;
    for (std::int64_t index = 0; index < group.lines(); ++index) {
      for_each_chunk(group.line(position, index), [&](const Line& chunk) {
        read_operands(node, chunk);
        for (const Element x : std::span(buffers_[0]).first(chunk.count))
          so_far = so_far ? step(*so_far, x, {}, node.dtype) : x;
      });
    }
    return so_far.value();
  }

  /// The element `position` of a Reduce or Contract.
  double combine(const Node& node, const Group& group, std::int64_t position) {
    const auto a = [data = buffers_[0].data()](std::int64_t i) { return data[i].real(); };
    const auto b = [data = buffers_[1].data()](std::int64_t i) { return data[i].real(); };
    const auto fold = [&](double state, const auto& add) {
      for (std::int64_t index = 0; index < group.lines(); ++index) {
        for_each_chunk(group.line(position, index), [&](const Line& chunk) {
          read_operands(node, chunk);
          double local = state;  // so that it stays in a register
          for (std::int64_t i = 0; i < chunk.count; ++i) local = add(local, i);
          state = local;
        });
      }
      return state;
    };
    const auto sum = [&](const auto& term) {
      return fold(0, [&](double total, std::int64_t i) { return total + term(i); });
    };
    const auto extreme = [&](Function function, double start) {
      return fold(start, [&](double best, std::int64_t i) {
        return ir::apply(function, std::array{Element(best), Element(a(i))}, f32).real();
      });
    };

    const auto* reduce = node.as<Reduce>();
    if (reduce == nullptr) return sum([&](std::int64_t i) { return a(i) * b(i); });
    switch (combiner_of(reduce->statistic)) {
      case Combiner::sum: return sum([&](std::int64_t i) { return a(i); });
      case Combiner::product: return fold(1, [&](double total, std::int64_t i) { return total * a(i); });
      case Combiner::max: return extreme(Function::maximum, -kInfinity);
      case Combiner::min: return extreme(Function::minimum, kInfinity);
      case Combiner::moments: {
        const auto count = static_cast<double>(group.size());
        Element leader;  // summing differences from it makes the mean of a constant group exact
        read(node.operands[0], {group.line(position, 0).start, 1, 1}, &leader);
        const double first = std::isinf(leader.real()) ? 0 : leader.real();
        const double mean = first + sum([&](std::int64_t i) { return a(i) - first; }) / count;
        if (reduce->statistic == Statistic::mean) return mean;
        return sum([&](std::int64_t i) { return (a(i) - mean) * (a(i) - mean); }) / count;
      }
      case Combiner::logsumexp: break;
    }
    const double largest = extreme(Function::maximum, -kInfinity);
    const double peak = std::isinf(largest) ? 0 : largest;
    return reduce->statistic == Statistic::peak ? peak : sum([&](std::int64_t i) { return std::exp(a(i) - peak); });
  }

  const Graph& graph_;
  const std::vector<Source>& sources_;
  Tracer tracer_;
  std::vector<Positions> positions_;
  std::vector<Elements> values_;  // for each node, those at its `positions_`
  std::array<Elements, 3> buffers_;
};

}  // namespace

Source dense_source(const Shape& shape, std::span<const double> values, DType dtype) {
  return {numbers_of(row_major_strides(shape)), [=](const Line& offsets, Element* out) {
            const bool is_whole = is_integer(dtype);
            for (std::int64_t i = 0; i < offsets.count; ++i) {
              const double value = values[offsets.start + i * offsets.step];
              out[i] = is_whole ? element_of(dtype, value) : Element(value);
            }
          }};
}

Source dense_source(const Shape& shape, std::span<const std::int64_t> values, DType dtype) {
  return {numbers_of(row_major_strides(shape)), [=](const Line& offsets, Element* out) {
            for (std::int64_t i = 0; i < offsets.count; ++i)
              out[i] = Element(wrap_to(dtype, values[offsets.start + i * offsets.step]));
          }};
}

std::vector<Results> interpret(const Graph& graph, const std::vector<Source>& sources,
                               const std::vector<NodeId>& results) {
  Interpreter interpreter(graph, sources);
  interpreter.run(full_demand(graph, interpreter.tracer(), results), results);
  std::vector<Results> all;
  for (const NodeId result : results) {
    const std::int64_t count = element_count(graph[result].shape);
    all.emplace_back().values.reserve(static_cast<std::size_t>(count));
    interpreter.collect(result, {0, 1, count}, all.back());
  }
  return all;
}

Results interpret_at(const Graph& graph, const std::vector<Source>& sources, NodeId result,
                     std::span<const std::int64_t> positions) {
  std::vector<Request> requests;
  for (const std::int64_t position : positions) {
    if (!requests.empty() && requests.back().line.start + requests.back().line.count == position) {
      ++requests.back().line.count;
    } else {
      requests.push_back({result, {position, 1, 1}});
    }
  }
  Interpreter interpreter(graph, sources);
  interpreter.run(find_demand(graph, interpreter.tracer(), requests), {result});
  Results results;
  for (const Request& request : requests) interpreter.collect(result, request.line, results);
  return results;
}

}  // namespace fusechain::ir
