// Recognising attention among primitives: a product, Maps, a softmax over its columns, factors, and a second product.
#pragma once

#include <optional>
#include <set>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::plan {

/// The head sizes that a main loop takes.
inline constexpr int kLeastHeadSize = 8;
inline constexpr int kMostHeadSize = 256;

struct AttentionPattern {
  /// What the exponentials are multiplied or divided by.
  struct Factor {
    ir::Function function;
    ir::NodeId node;
    bool is_of_row;  ///< it follows from the statistics, so it can wait for the result
  };

  ir::NodeId products;  ///< of queries and keys
  ir::NodeId logits;
  ir::NodeId peak;
  std::set<ir::NodeId> sums{};
  std::vector<Factor> factors{};
  /// What lies between the two products, with the first.
  std::set<ir::NodeId> inner{};
};

std::optional<AttentionPattern> match_attention(const ir::Graph& graph, ir::NodeId second_product);

}  // namespace fusechain::plan
