// Builds a kernel's values by asking for a node at an index, and following that index back to memory.
//
// Correctness rests on this class alone. Whoever chooses the indices, well or badly, only decides what fuses.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "plan/ledger.hpp"

namespace fusechain::plan {

/// Thrown where a node cannot be had inside the kernel.
struct Refusal {
  std::string reason;
  /// A node that, stored contiguously by an earlier launch, would remove the obstacle.
  std::optional<ir::NodeId> store_first;
};

class KernelBuilder {
 public:
  KernelBuilder(const Ledger& ledger, Axes axes);

  ValueId value(ir::NodeId node, const Index& index);

  /// These make an anchor's result available, at the index they return and no other.
  Index contract(ir::NodeId node, const Index& operand_index, MatmulMode default_mode);
  Index reduce(ir::NodeId node, const Index& operand_index, bool split);
  Index merge(const PendingMerge& pending, const Index& index_with_parts);

  /// Makes the split reductions of `value` summarise what storing it as `dtype` leaves, so that a later launch applies
  /// the statistics to the very numbers that they describe.
  void round_before_partials(ValueId value, DType dtype);

  /// Whether the value derives from this kernel's product or reductions, so that no other launch could recompute it.
  [[nodiscard]] bool is_exclusive(ValueId value) const { return exclusive_[value]; }
  /// Every node and index asked for so far, in order.
  [[nodiscard]] const std::vector<std::pair<ir::NodeId, Index>>& visited() const { return visited_; }
  /// The Reduce nodes that each reduction serves.
  [[nodiscard]] const std::vector<std::vector<ir::NodeId>>& reduction_nodes() const { return reduction_nodes_; }
  Kernel& kernel() { return kernel_; }

 private:
  struct Anchor {
    Index index;
    std::optional<ValueId> value;  // none for a split reduction
  };

  ValueId build(ir::NodeId node, const Index& index);
  ValueId apply(ir::NodeId node, const Index& index);
  ValueId look_through(ir::NodeId node, const Index& index);
  ValueId pad(ValueId operand, const Bound& bound, double fill);
  ValueId anchor_value(ir::NodeId node, const Index& index);
  Access factor(ir::NodeId node, const Index& index);
  [[nodiscard]] std::vector<Sweep> sweeps(ir::NodeId factor, Index index) const;
  int share(Reduction reduction);
  void publish(ir::NodeId node, int reduction, const Index& index);
  ValueId intern(Operation operation, std::vector<ValueId> operands = {});

  const Ledger& ledger_;
  const ir::Graph& graph_;
  Kernel kernel_;
  std::vector<bool> exclusive_;
  std::vector<std::vector<ir::NodeId>> reduction_nodes_;
  std::map<ir::NodeId, Anchor> anchors_;
  std::map<std::pair<ir::NodeId, Index>, ValueId> known_;
  std::map<std::pair<Operation, std::vector<ValueId>>, ValueId> interned_;
  std::vector<std::pair<ir::NodeId, Index>> visited_;
  int depth_ = 0;
};

}  // namespace fusechain::plan
