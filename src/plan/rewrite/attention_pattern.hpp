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

  /// The statistics that the launch can hand to others. It cannot stand in for a plain maximum of minus infinity.
  [[nodiscard]] std::set<ir::NodeId> shared_statistics(const ir::Graph& graph) const {
    if (graph[peak].as<ir::Reduce>()->statistic != ir::Statistic::peak) return {};
    std::set<ir::NodeId> statistics = sums;
    statistics.insert(peak);
    return statistics;
  }
};

std::optional<AttentionPattern> match_attention(const ir::Graph& graph, ir::NodeId second_product);

bool is_head_size(const ir::Size& size);
/// The node, and the nearest of those that it follows from element by element.
std::set<ir::NodeId> elementwise_ancestors(const ir::Graph& graph, ir::NodeId node);
/// The `sources`, and those of the candidates that follow from them element by element.
std::set<ir::NodeId> elementwise_dependents(const ir::Graph& graph, const std::set<ir::NodeId>& candidates,
                                            std::set<ir::NodeId> sources);
int instructions_of(const ir::Graph& graph, const std::set<ir::NodeId>& nodes);

}  // namespace fusechain::plan
