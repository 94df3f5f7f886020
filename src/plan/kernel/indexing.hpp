// Carrying an index through views, from a node to its operand or the other way.
#pragma once

#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "plan/kernel/affine.hpp"

namespace fusechain::plan {

/// The element of a node that a point of the kernel's axes stands for: one position per dimension.
using Index = std::vector<Affine>;

/// Thrown where an index would exist if `axis` were two axes, the faster of extent `inner`. Unless that divides the
/// axis, the split is ragged and the two reach past it.
struct SplitAxis {
  int axis;
  Size inner;
};

/// The axes of a kernel, as factors of the dimensions of the shape that it starts from.
class Domain {
 public:
  explicit Domain(const ir::Shape& shape);

  /// False, and no change, for a ragged split of any but a dimension's slowest axis.
  bool split(const SplitAxis& request);

  [[nodiscard]] const Axes& axes() const { return axes_; }
  [[nodiscard]] Index index() const;

 private:
  Axes axes_;
  std::vector<std::vector<int>> axes_of_dim_;  // fastest first
};

/// The index of the operand of a View or Window `node` that `index` reads; none if no affine one exists.
std::optional<Index> pull_index(const ir::Graph& graph, ir::NodeId node, const Index& index, const Axes& axes);

/// An index of the View or Window `node` that reads its operand at `operand_index` and covers the node, if any does.
std::optional<Index> push_index(const ir::Graph& graph, ir::NodeId node, const Index& operand_index, const Axes& axes);

/// Whether each element of `shape` is named by exactly one point of the index's axes. Other points may lie outside.
bool covers(const Index& index, const ir::Shape& shape, const Axes& axes);

/// Whether a position that covers its dimension does so from the end.
bool runs_backwards(const Affine& position);

AxisSet varies(const Index& index);

/// Runs of dimensions of two shapes that hold the same elements: [begin, end) in each.
struct ReshapeSegment {
  int from_begin, from_end, to_begin, to_end;
};

/// The shortest such runs. Dimensions of extent 1 between them belong to none.
std::vector<ReshapeSegment> reshape_segments(const ir::Shape& from, const ir::Shape& to);

}  // namespace fusechain::plan
