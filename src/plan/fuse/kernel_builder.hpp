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
  Index contract(ir::NodeId node, const Index& operand_index, MatmulMode default_mode, bool may_compute);
  /// Makes a Contract of the same first operand share the product's tiles. False if it cannot.
  bool add_sibling(ir::NodeId node, ir::NodeId first, const Index& operand_index);
  Index attend(ir::NodeId node, const Index& index_with_keys_and_depth, MatmulMode default_mode);
  /// A further part of the attention.
  Index attended_statistic(ir::NodeId node, const Index& weighted_index);
  Index reduce(ir::NodeId node, const Index& operand_index, bool split);
  Index scan(ir::NodeId node, const Index& index);
  Index merge(const PendingMerge& pending, const Index& index_with_parts);

  /// Stores the values of a Scatter, of which `index` names one, into its destination.
  void scatter(ir::NodeId node, const Index& index, const Placement& destination);
  /// As an array of `dtype` takes it.
  ValueId converted(ValueId value, DType dtype);

  /// Whether the index is in terms of the kernel's own axes, and not of a value that a Gather looks up.
  [[nodiscard]] bool is_static(const Index& index) const { return (varies(index) & dynamic_axes()) == 0; }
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

  /// Thrown where a bound would depend on a value.
  struct NeedsStaticIndex {};

  ValueId build(ir::NodeId node, const Index& index, int depth);
  ValueId apply(ir::NodeId node, const Index& index, int depth);
  [[nodiscard]] ir::NodeId shared_source(ir::NodeId node) const;
  ValueId look_through(ir::NodeId node, const Index& index, int depth);
  ValueId pad(ValueId operand, const Bound& bound, const Literal& fill);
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
  std::optional<ValueId> fold_zero_point(ir::Function function, const std::vector<ValueId>& operands);
  ValueId literal(ir::Element value, DType dtype);
  ValueId compute(ir::Function function, DType dtype, std::vector<ValueId> operands);

  // See indirection.cpp.
  [[nodiscard]] AxisSet dynamic_axes() const { return kAllAxes << kernel_.axes.size(); }
  void require_static(const Bounds& bounds) const;
  ValueId position(const Affine& affine, DType type);
  std::optional<ValueId> fold_positions(ir::Function function, DType dtype, const std::vector<ValueId>& operands);
  Index looked_up(ir::NodeId node, const std::vector<ir::IndexRange>& ranges, const Index& index, int depth);
  Affine coordinate(ir::NodeId node, std::size_t along, const Index& index, ir::IndexRange range, int depth);
  std::vector<ValueId> make_indirect(Access& access);
  ValueId load(Access access);
  ValueId gather(ir::NodeId node, const Index& index, int depth);
  ValueId after_checks(ValueId value, const Index& index);

  // See prologue.cpp.
  [[nodiscard]] std::optional<std::pair<Factor, Prologue>> computed_factor(ir::NodeId node, const Index& index) const;

  // See attention.cpp.
  [[nodiscard]] Access matrices(ir::NodeId node, const Index& index) const;
  ValueId formula(ir::NodeId node, const Index& index);

  // See pieces.cpp.
  ValueId concatenate(ir::NodeId node, const Index& index, int depth);
  [[nodiscard]] std::optional<Access> access_to_pieces(ir::NodeId node, const Index& index) const;

  const Ledger& ledger_;
  const ir::Graph& graph_;
  Kernel kernel_;
  Axes axes_;                          // the kernel's, and then one for each value that serves as a coordinate
  std::vector<ValueId> coordinates_;   // those values
  std::map<ValueId, Affine> affines_;  // of the integers that are affine in `axes_`
  std::vector<bool> exclusive_;
  std::vector<std::vector<ir::NodeId>> reduction_nodes_;
  std::map<ir::NodeId, Anchor> anchors_;
  std::map<std::pair<Operation, std::vector<ValueId>>, ValueId> interned_;
  std::deque<Visit> visited_;
  std::unordered_multimap<ir::NodeId, const Visit*> visits_of_;
  std::map<ir::NodeId, int> repeated_;     // the instructions that each Map has added after its first index
  ir::NodeId halfway_ = 0;                 // the last node entered at no more than half the greatest depth
  std::optional<ir::NodeId> last_gather_;  // that was computed
  int instructions_ = 0;
  bool builds_formula_ = false;
};

}  // namespace fusechain::plan
