// A graph with its gradients, as a forward pass and a backward pass that runs later.
#pragma once

#include <cstddef>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::plan {

/// A graph whose last inputs are the gradients of its first outputs, one for each, and whose other outputs need them.
struct Joint {
  Joint(ir::Graph whole, std::size_t results);

  [[nodiscard]] bool is_forward_input(int slot) const {
    return slot < std::ssize(graph.inputs) - static_cast<int>(results);
  }

  ir::Graph graph;
  std::size_t results;
  std::vector<bool> is_late;     ///< whether a node follows from those gradients
  std::vector<bool> is_forward;  ///< whether a result or an update needs it
};

/// The nodes that the forward pass leaves to the backward pass, which computes the rest again. Ascending.
std::vector<ir::NodeId> choose_saved(const Joint& joint);

struct SplitGraph {
  ir::Graph forward;  ///< with further outputs for what is saved
  ir::Graph backward;
  /// The backward pass reads these of the forward pass's inputs and outputs, which are counted together, and then the
  /// gradients of these outputs.
  std::vector<std::size_t> kept;
  std::vector<std::size_t> seeded;
};

SplitGraph split_passes(const Joint& joint);

}  // namespace fusechain::plan
