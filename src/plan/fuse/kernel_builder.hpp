// Builds a kernel's values by asking for a node at an index, and following that index back to memory.
//
// Correctness rests on this class alone. Whoever chooses the indices, well or badly, only decides what fuses.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "plan/fuse/ledger.hpp"

namespace fusechain::plan {

inline constexpr const char* kLongEnough = "the kernel is long enough";
inline constexpr const char* kReadsMemory = "a product reads its operands from memory";
inline constexpr const char* kMadeOnce = "what follows from constants alone is made once";

/// A node that an earlier launch has to store.
struct Prerequisite {
  ir::NodeId node;
  Reader reader = Reader::stage;
};

/// Thrown where a node cannot be had inside the kernel.
struct Refusal {
  std::string reason;
  /// What, stored contiguously, would remove the obstacle.
  std::optional<Prerequisite> store_first;
};

struct Visit {
  ir::NodeId node;
  Index index;
  ValueId value;
};

class KernelBuilder {
 public:
  KernelBuilder(const Ledger& ledger, Axes axes);

  ValueId value(ir::NodeId node, const Index& index, int depth = 0);

  /// These make an anchor's result available, at the index they return and no other.
  Index contract(ir::NodeId node, const Index& operand_index, MatmulMode default_mode);
  Index reduce(ir::NodeId node, const Index& operand_index, bool split);
  Index scan(ir::NodeId node, const Index& index);
  Index merge(const PendingMerge& pending, const Index& index_with_parts);

  /// A measure of the code so far, for one element.
  [[nodiscard]] int instructions() const { return instructions_; }
  /// Bounds what one node may add to that, and what may follow the kernel's root.
  [[nodiscard]] int most_instructions() const;
  /// Whether the value derives from this kernel's product or reductions, so that no other launch could recompute it.
  [[nodiscard]] bool is_exclusive(ValueId value) const { return exclusive_[value]; }
  /// Every node and index asked for so far, in order.
  [[nodiscard]] const std::deque<Visit>& visited() const { return visited_; }
  /// The Reduce or Scan nodes that each reduction serves.
  [[nodiscard]] const std::vector<std::vector<ir::NodeId>>& reduction_nodes() const { return reduction_nodes_; }
  Kernel& kernel() { return kernel_; }

 private:
  struct Anchor {
    Index index;
    std::optional<ValueId> value;  // none for a split reduction
  };

  ValueId build(ir::NodeId node, const Index& index, int depth);
  ValueId apply(ir::NodeId node, const Index& index, int depth);
  [[nodiscard]] ir::NodeId shared_source(ir::NodeId node) const;
  ValueId look_through(ir::NodeId node, const Index& index, int depth);
  ValueId pad(ValueId operand, const Bound& bound, double fill);
  ValueId anchor_value(ir::NodeId node, const Index& index);
  struct Factor {
    Access access;
    std::vector<Sweep> sweeps;
  };
  [[nodiscard]] Factor factor(ir::NodeId node, const Index& index) const;
  Reduction reduction_of(ir::NodeId node, const Index& operand_index, ir::Statistic statistic,
                         const std::vector<int>& dims);
  int share(Reduction reduction);
  void publish(ir::NodeId node, int reduction, const Index& index);
  ValueId intern(Operation operation, std::vector<ValueId> operands = {});

  const Ledger& ledger_;
  const ir::Graph& graph_;
  Kernel kernel_;
  std::vector<bool> exclusive_;
  std::vector<std::vector<ir::NodeId>> reduction_nodes_;
  std::map<ir::NodeId, Anchor> anchors_;
  std::map<std::pair<Operation, std::vector<ValueId>>, ValueId> interned_;
  std::deque<Visit> visited_;
  std::unordered_multimap<ir::NodeId, const Visit*> visits_of_;
  std::map<ir::NodeId, int> repeated_;  // the instructions that each Map has added after its first index
  ir::NodeId halfway_ = 0;              // the last Map entered at no more than half the greatest depth
  int instructions_ = 0;
};

}  // namespace fusechain::plan
