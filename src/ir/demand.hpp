// Which elements of which nodes some chosen elements depend on.
#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <vector>

#include "ir/graph.hpp"
#include "ir/trace.hpp"

namespace fusechain::ir {

/// A set of row-major positions, held as runs of neighbours.
class Positions {
 public:
  struct Run {
    std::int64_t begin;
    std::int64_t end;
    std::int64_t rank;  ///< how many members come before it
  };

  void add(const Line& line);
  /// Sorts and merges the runs, as the functions below need.
  void settle();

  [[nodiscard]] const std::vector<Run>& runs() const { return runs_; }
  [[nodiscard]] std::int64_t size() const;
  [[nodiscard]] bool contains(std::int64_t position) const {
    return !runs_.empty() && position < runs_.back().end && run_of(position).begin <= position;
  }
  /// The run that holds `position`, which must be a member.
  [[nodiscard]] const Run& run_of(std::int64_t position) const;
  /// How many members come before that one.
  [[nodiscard]] std::int64_t rank_of(std::int64_t position) const {
    const Run& run = run_of(position);
    return run.rank + position - run.begin;
  }

 private:
  std::vector<Run> runs_;
  std::size_t settled_ = 0;  // how many runs `settle` left
};

/// The operand elements that a Reduce or Contract combines into one, as parallel lines.
class Group {
 public:
  Group(const Graph& graph, const Node& node);

  [[nodiscard]] std::int64_t size() const { return lines_ * along_.extent; }
  [[nodiscard]] std::int64_t lines() const { return lines_; }
  /// The `index`th line of the group of the result's element `position`.
  [[nodiscard]] Line line(std::int64_t position, std::int64_t index) const;
  /// The first element of the groups of up to `most` neighbours in the result, from `position` on.
  [[nodiscard]] Line neighbours(std::int64_t position, std::int64_t most) const;

 private:
  struct Axis {
    std::int64_t extent;
    std::int64_t stride;
  };

  std::vector<Axis> kept_;    // fastest first
  std::vector<Axis> across_;  // fastest first
  Axis along_{1, 0};
  std::int64_t lines_ = 1;
};

/// The whole lines of a Scan that have any of these positions.
std::vector<Line> scanned_lines(const Node& node, const Positions& positions);

/// Calls `visit(operand, line, done)` for each stretch of a run of a Concat that lies in one operand. `done` elements
/// of the run come before it.
void for_each_piece(const Graph& graph, const Node& node, const Positions::Run& run,
                    const std::function<void(NodeId, const Line&, std::int64_t)>& visit);

struct Demand {
  std::vector<Positions> positions;  ///< for each node; empty unless it is computed
  double work = 0;                   ///< roughly in element reads
};

struct Request {
  NodeId node;
  Line line;
};

/// Gives up, with `positions` incomplete, as soon as the work exceeds `limit`.
Demand find_demand(const Graph& graph, Tracer& tracer, const std::vector<Request>& requests,
                   double limit = std::numeric_limits<double>::infinity());
/// Every element of every node that a result depends on.
Demand full_demand(const Graph& graph, const Tracer& tracer, const std::vector<NodeId>& results);

}  // namespace fusechain::ir
