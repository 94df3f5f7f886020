// The state of planning between launches: what is in memory so far, and what still has to be written.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ir/graph.hpp"
#include "plan/indexing.hpp"
#include "plan/kernel.hpp"

namespace fusechain::plan {

/// Where a node's elements lie.
struct Placement {
  Array array;
  std::int64_t offset = 0;
  std::vector<std::int64_t> strides;

  /// Never zero for an extent of 1, so that a position past it shows in the offset.
  [[nodiscard]] std::int64_t stride(std::size_t dim, const ir::Shape& shape) const {
    return shape[dim] > 1 ? strides[dim] : 1;
  }
  /// Bounded wherever `index` may leave `shape`, except along a broadcast, where no address is out of reach.
  [[nodiscard]] Access access(const Index& index, const ir::Shape& shape, const Axes& axes) const;
};

/// A node that the caller wants in memory: an output, or a running statistic.
struct Sink {
  ir::NodeId node;
  Placement placement;
  /// For an update that might overwrite what is still to be read: the input, which gets a copy at the very end.
  std::optional<Placement> final_placement;
  bool written = false;
};

/// The states of a split reduction, waiting for the launch that merges them.
struct PendingMerge {
  std::vector<ir::NodeId> nodes;  ///< the Reduce nodes that share the states
  Placement first_field;          ///< over their shape followed by `parts`
  std::int64_t parts;
  std::int64_t field_stride;
};

class Ledger {
 public:
  Ledger(const ir::Graph& graph, bool aligned);

  [[nodiscard]] const ir::Graph& graph() const { return graph_; }
  /// Whether a sink depends on the node.
  [[nodiscard]] bool is_live(ir::NodeId node) const { return live_[node]; }
  /// The live nodes that have it as an operand.
  [[nodiscard]] const std::vector<ir::NodeId>& users(ir::NodeId node) const { return users_[node]; }

  /// Where the node can be read: it was stored, or is a view that strides can express of something that was.
  [[nodiscard]] std::optional<Placement> find(ir::NodeId node) const;
  void place(ir::NodeId node, Placement placement) { placed_[node] = std::move(placement); }

  /// The last Reduce or Contract that the node depends on, itself aside.
  [[nodiscard]] std::optional<ir::NodeId> last_anchor(ir::NodeId node) const { return last_anchors_[node]; }

  /// Whether a launch has computed this Reduce or Contract, or what follows from one, and stored all that later
  /// launches need of it.
  [[nodiscard]] bool is_finished(ir::NodeId node) const { return finished_[node]; }
  void finish(ir::NodeId node) { finished_[node] = true; }

  [[nodiscard]] const PendingMerge* pending_merge(ir::NodeId node) const;
  void defer(const PendingMerge& merge);

  [[nodiscard]] const std::vector<Sink>& sinks() const { return sinks_; }
  /// Positions in `sinks()` of the node's sinks that are still to be written.
  [[nodiscard]] std::vector<int> open_sinks(ir::NodeId node) const;
  void mark_written(int sink) { sinks_[sink].written = true; }

  /// Whether an intermediate of this size is sure to be aligned. It may come to lie in an output that is not.
  [[nodiscard]] bool aligns(DType dtype, std::int64_t elements) const;
  Array allocate(DType dtype, std::int64_t elements);
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }

 private:
  Placement bind(Buffer::Kind kind, int slot, const TensorSpec& spec, bool aligned);
  void trace_uses();
  [[nodiscard]] bool only_feeds(ir::NodeId input, ir::NodeId update) const;

  const ir::Graph& graph_;
  std::vector<Buffer> buffers_;
  std::vector<Sink> sinks_;
  std::multimap<ir::NodeId, int> sinks_of_;
  std::vector<bool> live_;
  std::vector<bool> finished_;
  std::vector<std::optional<ir::NodeId>> last_anchors_;
  std::vector<std::vector<ir::NodeId>> users_;
  std::vector<std::optional<Placement>> placed_;
  std::map<ir::NodeId, PendingMerge> pending_merges_;
};

/// Whether the node is a Reduce or a Contract, either of which exactly one kernel computes.
bool is_anchor(const ir::Node& node);

/// Whether the node is a View or a Window, which compute nothing.
bool is_view(const ir::Node& node);

/// Row-major strides.
std::vector<std::int64_t> dense_strides(const ir::Shape& shape);

}  // namespace fusechain::plan
