// Grows one kernel forward from a root node, for as long as the nodes that follow fit its axes.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "plan/fuse/kernel_builder.hpp"

namespace fusechain::plan {

/// What the scheduler has ruled out for this kernel.
struct Limits {
  std::map<ir::NodeId, std::string> excluded{};  ///< with the reason
  bool applies_statistics = true;                ///< else it only hands them over
  bool computes_operand = true;                  ///< if its product asks for a prologue
  bool takes_siblings = false;                   ///< products of the same first operand
  bool only_derived = false;                     ///< so that it can run once, it takes nothing that changes
  std::set<ir::NodeId> split{};                  ///< Reduce nodes that end in partials
};

/// A node that the kernel stores for later launches.
struct Handover {
  ir::NodeId node;
  ir::Strides strides;
  int store;  ///< a position in `Kernel::stores`
};

/// A kernel, complete but for the workspace buffers of its handovers and partials.
struct Fusion {
  Kernel kernel;
  std::vector<ir::NodeId> finished;  ///< the nodes that no other kernel can compute
  std::vector<int> sinks;            ///< positions in `Ledger::sinks()` of those that it writes
  std::vector<Handover> handovers;
  std::vector<std::pair<ir::NodeId, Placement>> scatters;  ///< each with its destination
  /// Of the 16-bit values that a statistic for later launches summarises: the stores of those that such launches read,
  /// and the nodes of those that they compute again.
  std::vector<int> read_back;
  std::vector<ir::NodeId> unrounded;
  std::vector<ir::NodeId> exact_statistics;  ///< those of unrounded nodes, and what follows from them
  /// For each reduction, the Reduce nodes that it serves, and their index.
  std::vector<std::vector<ir::NodeId>> reduction_nodes;
  std::vector<Index> reduction_indices;
  std::vector<std::string> operators;
  std::vector<std::string> cuts;
};

/// Everything before `root` must be finished. Throws a Refusal if some node has to be stored first.
Fusion fuse(const Ledger& ledger, ir::NodeId root, const Limits& limits, MatmulMode default_mode);

/// The kernel that hands over a node, all of whose Reduces and Contracts are finished, and grows no further.
Fusion fuse_alone(const Ledger& ledger, const Prerequisite& wanted);

/// The kernel that stores such a node in `destination`, where no later launch looks for it.
Fusion fuse_copy(const Ledger& ledger, ir::NodeId node, const Placement& destination);

/// Registers, compile time and the scheduler's search all grow with this.
inline constexpr std::size_t kMaxSinks = 16;

/// The nodes that a kernel computes once per element, with the index of each.
using Members = std::map<ir::NodeId, Index>;

/// Gives the builder's kernel its stores, and notes them in `fusion`. `wanted` is stored whatever its users are.
void add_stores(const Ledger& ledger, const Members& members, const Limits& limits, std::optional<Prerequisite> wanted,
                KernelBuilder& builder, Fusion& fusion);

}  // namespace fusechain::plan
