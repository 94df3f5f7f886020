#include "ir/interpreter.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <optional>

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
double continued(Statistic statistic, double so_far, double x) {
  if (statistic == Statistic::sum) return so_far + x;
  if (statistic == Statistic::product) return so_far * x;
  if (std::isinf(x) && x == so_far) return x;
  return std::max(so_far, x) + std::log1p(std::exp(-std::abs(so_far - x)));
}

class Interpreter {
 public:
  Interpreter(const Graph& graph, const std::vector<Source>& sources)
      : graph_(graph), sources_(sources), tracer_(graph, strides_of(sources)), values_(graph.nodes().size()) {
    buffers_.fill(std::vector<double>(kChunk));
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
      values_[index] = node.as<Map>() != nullptr    ? compute_map(node, positions_[index])
                       : node.as<Scan>() != nullptr ? compute_scan(node, positions_[index])
                                                    : compute_groups(node, positions_[index]);
      for (const NodeId operand : node.operands) {
        if (last_use[holder(operand)] == index) values_[holder(operand)] = std::vector<double>();
      }
    }
  }

  void read(NodeId id, const Line& line, double* out) {
    process::check_interrupt();
    for (const Piece& piece : tracer_.trace(id, line)) {
      const Node& node = graph_[piece.node];
      if (const auto* input = node.as<Input>()) {
        sources_[static_cast<std::size_t>(input->slot)].read(piece.line, out + piece.first);
      } else if (const auto* constant = node.as<Constant>()) {
        std::fill_n(out + piece.first, piece.line.count, constant->value);
      } else if (const auto* window = node.as<Window>()) {
        std::fill_n(out + piece.first, piece.line.count, window->fill);
      } else {
        read_computed(static_cast<std::size_t>(piece.node), piece.line, out + piece.first);
      }
    }
  }

 private:
  [[nodiscard]] std::size_t holder(NodeId id) const { return static_cast<std::size_t>(tracer_.origin(id)); }

  void read_computed(std::size_t index, const Line& line, double* out) const {
    const double* values = values_[index].data();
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

  std::vector<double> compute_map(const Node& node, const Positions& wanted) {
    const auto meaning = row_of(node.as<Map>()->function).meaning;
    std::vector<double> values(static_cast<std::size_t>(wanted.size()));
    double* out = values.data();
    const double* a = buffers_[0].data();
    const double* b = buffers_[1].data();
    const double* c = buffers_[2].data();
    for (const Positions::Run& run : wanted.runs()) {
      for_each_chunk({run.begin, 1, run.end - run.begin}, [&](const Line& chunk) {
        read_operands(node, chunk);
        for (std::int64_t i = 0; i < chunk.count; ++i) *out++ = meaning(a[i], b[i], c[i], node.dtype);
      });
    }
    return values;
  }

  std::vector<double> compute_scan(const Node& node, const Positions& wanted) {
    std::vector<double> values(static_cast<std::size_t>(wanted.size()));
    for (const Line& line : scanned_lines(node, wanted)) {
      std::optional<double> so_far;
      for_each_chunk(line, [&](const Line& chunk) {
        read_operands(node, chunk);
        for (std::int64_t i = 0, position = chunk.start; i < chunk.count; ++i, position += chunk.step) {
          const double x = buffers_[0][static_cast<std::size_t>(i)];
          so_far = so_far ? continued(node.as<Scan>()->statistic, *so_far, x) : x;
          const Positions::Run& run = wanted.run_of(position);
          values[static_cast<std::size_t>(run.rank + position - run.begin)] = *so_far;
        }
      });
    }
    return values;
  }

  std::vector<double> compute_groups(const Node& node, const Positions& wanted) {
    const Group group(graph_, node);
    std::vector<double> values;
    values.reserve(static_cast<std::size_t>(wanted.size()));
    for (const Positions::Run& run : wanted.runs()) {
      for (std::int64_t position = run.begin; position < run.end;) {
        const Line row = group.neighbours(position, std::min(kChunk, run.end - position));
        if (node.as<Contract>() != nullptr && group.size() / group.lines() < std::min(row.count, kShortLine)) {
          values.resize(values.size() + static_cast<std::size_t>(row.count));
          contract_row(node, group, row, values.data() + values.size() - row.count);
        } else {
          for (std::int64_t i = 0; i < row.count; ++i) values.push_back(combine(node, group, position + i));
        }
        position += row.count;
      }
    }
    return values;
  }

  /// Sums in the order of `combine`, but for a row of results at once: a convolution's own lines are short.
  void contract_row(const Node& node, const Group& group, const Line& row, double* out) {
    const double* a = buffers_[0].data();
    const double* b = buffers_[1].data();
    for (std::int64_t index = 0; index < group.lines(); ++index) {
      const Line terms = group.line(0, index);
      for (std::int64_t term = 0; term < terms.count; ++term) {
        read_operands(node, {row.start + terms.start + term * terms.step, row.step, row.count});
        for (std::int64_t i = 0; i < row.count; ++i) out[i] += a[i] * b[i];
      }
    }
  }

  /// The element `position` of a Reduce or Contract.
  double combine(const Node& node, const Group& group, std::int64_t position) {
    const double* a = buffers_[0].data();
    const double* b = buffers_[1].data();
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
      return fold(start, [&](double best, std::int64_t i) { return ir::apply(function, std::array{best, a[i]}, f32); });
    };

    const auto* reduce = node.as<Reduce>();
    if (reduce == nullptr) return sum([&](std::int64_t i) { return a[i] * b[i]; });
    switch (combiner_of(reduce->statistic)) {
      case Combiner::sum: return sum([&](std::int64_t i) { return a[i]; });
      case Combiner::product: return fold(1, [&](double total, std::int64_t i) { return total * a[i]; });
      case Combiner::max: return extreme(Function::maximum, -kInfinity);
      case Combiner::min: return extreme(Function::minimum, kInfinity);
      case Combiner::moments: {
        const auto count = static_cast<double>(group.size());
        double first = 0;  // summing differences from it makes the mean of a constant group exact
        read(node.operands[0], {group.line(position, 0).start, 1, 1}, &first);
        if (std::isinf(first)) first = 0;
        const double mean = first + sum([&](std::int64_t i) { return a[i] - first; }) / count;
        if (reduce->statistic == Statistic::mean) return mean;
        return sum([&](std::int64_t i) { return (a[i] - mean) * (a[i] - mean); }) / count;
      }
      case Combiner::logsumexp: break;
    }
    const double largest = extreme(Function::maximum, -kInfinity);
    const double peak = std::isinf(largest) ? 0 : largest;
    return reduce->statistic == Statistic::peak ? peak : sum([&](std::int64_t i) { return std::exp(a[i] - peak); });
  }

  const Graph& graph_;
  const std::vector<Source>& sources_;
  Tracer tracer_;
  std::vector<Positions> positions_;
  std::vector<std::vector<double>> values_;  // for each node, those at its `positions_`
  std::array<std::vector<double>, 3> buffers_;
};

}  // namespace

Source dense_source(const Shape& shape, std::span<const double> values) {
  return {numbers_of(row_major_strides(shape)), [data = values.data()](const Line& offsets, double* out) {
            for (std::int64_t i = 0; i < offsets.count; ++i) out[i] = data[offsets.start + i * offsets.step];
          }};
}

std::vector<std::vector<double>> interpret(const Graph& graph, const std::vector<Source>& sources,
                                           const std::vector<NodeId>& results) {
  Interpreter interpreter(graph, sources);
  interpreter.run(full_demand(graph, interpreter.tracer(), results), results);
  std::vector<std::vector<double>> values;
  for (const NodeId result : results) {
    const std::int64_t count = element_count(graph[result].shape);
    double* out = values.emplace_back(static_cast<std::size_t>(count)).data();
    for_each_chunk({0, 1, count}, [&](const Line& chunk) { interpreter.read(result, chunk, out + chunk.start); });
  }
  return values;
}

std::vector<double> interpret_at(const Graph& graph, const std::vector<Source>& sources, NodeId result,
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
  std::vector<double> values(positions.size());
  double* out = values.data();
  for (const Request& request : requests) {
    interpreter.read(result, request.line, out);
    out += request.line.count;
  }
  return values;
}

}  // namespace fusechain::ir
