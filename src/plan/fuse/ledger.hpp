// The state of planning between launches: what is in memory so far, and what still has to be written.
#pragma once

#include <algorithm>
#include <optional>
#include <set>
#include <vector>

#include "ir/extents.hpp"
#include "ir/graph.hpp"
#include "plan/kernel/indexing.hpp"
#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// Where a node's elements lie.
struct Placement {
  Array array;
  Size offset;
  ir::Strides strides;

  /// Never zero for an extent of 1, so that a position past it shows in the offset.
  [[nodiscard]] Size stride(std::size_t dim, const ir::Shape& shape) const {
    return shape[dim] > 1 ? strides[dim] : Size(1);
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
};

/// The states of a split reduction, waiting for the launch that merges them.
struct PendingMerge {
  std::vector<ir::NodeId> nodes;  ///< the Reduce nodes that share the states
  Placement first_field;          ///< over their shape followed by `parts`
  std::int64_t parts;
  std::int64_t field_stride;
};

/// A 16-bit node may be in memory twice: a product needs its own dtype, and the stages may need it unrounded.
enum class Reader : std::uint8_t { stage, product };

class Ledger {
 public:
  Ledger(const ir::Graph& graph, bool aligned);

  [[nodiscard]] const ir::Graph& graph() const { return graph_; }
  /// Whether something that is still to be computed or written depends on the node.
  [[nodiscard]] bool is_live(ir::NodeId node) const { return !users(node).empty() || !open_sinks(node).empty(); }
  /// The live nodes that have it as an operand, and are neither finished nor in memory.
  [[nodiscard]] const std::set<ir::NodeId>& users(ir::NodeId node) const { return states_[node].users; }
  /// Whether any of those, or of the users of its views, satisfies `predicate`.
  template <class Predicate>
  [[nodiscard]] bool any_reader(ir::NodeId node, const Predicate& predicate) const {
    return std::ranges::any_of(users(node), [&](ir::NodeId user) {
      return is_view(graph_[user]) ? any_reader(user, predicate) : predicate(user);
    });
  }

  /// Where the node can be read: it was stored, or is a view that strides can express of something that was.
  [[nodiscard]] std::optional<Placement> find(ir::NodeId node, Reader reader = Reader::stage) const;
  void place(ir::NodeId node, const Placement& placement);
  /// Notes that a statistic for later launches has seen the node unrounded, so that only products may see it rounded.
  void keep_unrounded(ir::NodeId node) { states_[node].stays_unrounded = true; }
  [[nodiscard]] bool stays_unrounded(ir::NodeId node) const { return is_view_of_marked(node, &State::stays_unrounded); }
  /// Notes that the node is, or follows from, a statistic of such nodes.
  void mark_exact_statistic(ir::NodeId node) { states_[node].is_exact_statistic = true; }
  [[nodiscard]] bool is_exact_statistic(ir::NodeId node) const {
    return is_view_of_marked(node, &State::is_exact_statistic);
  }

  /// The last anchor that the node depends on, itself aside.
  [[nodiscard]] std::optional<ir::NodeId> last_anchor(ir::NodeId node) const { return states_[node].last_anchor; }

  /// Whether a launch has computed this Reduce or Contract, or what follows from one, and stored all that later
  /// launches need of it.
  [[nodiscard]] bool is_finished(ir::NodeId node) const { return states_[node].is_finished; }
  void finish(ir::NodeId node);

  /// Memory that holds the first operand of a Scatter, and that it may write over now.
  [[nodiscard]] std::optional<Placement> destination(ir::NodeId scatter) const;
  /// Chooses other memory for that, which the caller has to fill.
  Placement make_destination(ir::NodeId scatter);
  void finish_scatter(ir::NodeId scatter, const Placement& placement);
  /// Whether its memory is of no more use once its users have read it.
  [[nodiscard]] bool may_be_overwritten(ir::NodeId node) const { return states_[node].may_be_overwritten; }

  [[nodiscard]] const PendingMerge* pending_merge(ir::NodeId node) const { return states_[node].pending_merge.get(); }
  void defer(const PendingMerge& merge);

  [[nodiscard]] const std::vector<Sink>& sinks() const { return sinks_; }
  /// Positions in `sinks()` of the node's sinks that are still to be written.
  [[nodiscard]] const std::set<int>& open_sinks(ir::NodeId node) const { return states_[node].open_sinks; }
  void mark_written(int sink);

  /// Whether an intermediate of this size is sure to be aligned. It may come to lie in an output that is not.
  [[nodiscard]] bool aligns(DType dtype, const Size& elements) const {
    return !unaligned_outputs_.contains({dtype, elements.at_capacity()});
  }
  Array allocate(DType dtype, const Size& elements) { return add_workspace_buffer(buffers_, dtype, elements); }
  [[nodiscard]] const std::vector<Buffer>& buffers() const { return buffers_; }

 private:
  struct State {
    std::set<ir::NodeId> users;
    std::set<int> open_sinks;
    std::optional<ir::NodeId> last_anchor;
    std::optional<Placement> for_stages;
    std::optional<Placement> for_products;
    std::optional<Placement> destination;
    std::shared_ptr<const PendingMerge> pending_merge;
    bool may_be_overwritten = false;
    bool stays_unrounded = false;
    bool is_exact_statistic = false;
    bool is_finished = false;
  };

  Placement bind(Buffer::Kind kind, int slot, const ir::Spec& spec, bool aligned);
  void trace_uses();
  [[nodiscard]] bool only_feeds(ir::NodeId input, ir::NodeId update) const;
  [[nodiscard]] bool is_view_of_marked(ir::NodeId node, bool State::*mark) const;
  void release_operands(ir::NodeId node);

  const ir::Graph& graph_;
  std::vector<State> states_;
  std::vector<Buffer> buffers_;
  std::vector<Sink> sinks_;
  std::set<std::pair<DType, std::int64_t>> unaligned_outputs_;  // by their elements
};

}  // namespace fusechain::plan
