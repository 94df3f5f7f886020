// The products of attention's backward pass, whose weights are formulas of one or two other products.
#pragma once

#include <map>

#include "ir/rewrite.hpp"
#include "plan/rewrite/attention_pattern.hpp"

namespace fusechain::plan {

/// An operand of a product of matrices: which of its last three dimensions has its rows, and which their elements.
struct Matrices {
  ir::NodeId node;  ///< without its broadcast
  int rows;
  int elements;
};

/// A product of weights that are never stored. Its rows stay in a block, and its terms pass through.
struct Weighing {
  struct Source {
    ir::NodeId product;
    Matrices staying;
    Matrices passing;
  };

  Matrices weights;
  Matrices weighted;
  /// If there are two, `weighted` is what passes through the first.
  std::vector<Source> sources{};
  std::set<ir::NodeId> inner{};  ///< from the sources to the weights
  /// With two sources: another product that shares the first, and weighs what passes through the second.
  std::optional<ir::NodeId> sibling{};
};
using Weighings = std::map<ir::NodeId, Weighing>;

std::optional<Weighing> match_weighing(const ir::Graph& graph, ir::NodeId product);

/// Gives each the earlier sibling that can share its launch, as the gradient of the values does that of the keys.
void pair_weighings(const ir::Graph& graph, Weighings& weighings);

/// Adds the launch to the copy. Returns what stands for the product, and for any sibling.
std::map<ir::NodeId, ir::NodeId> add_weighing(const ir::Graph& graph, ir::Rewritten& copy, const Weighings& weighings,
                                              ir::NodeId product);

}  // namespace fusechain::plan
