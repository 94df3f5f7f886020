// A region is a product and all that follows from it before the next product. What depends on no product is a region
// too. Each is cut out as a graph of its own, on which the ways to compute it are tried.
#pragma once

#include <map>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::plan {

class Regions {
 public:
  explicit Regions(const ir::Graph& graph);

  [[nodiscard]] int count() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int region_of(ir::NodeId node) const { return regions_[node]; }
  /// Of a region that has one, and on which a result depends.
  [[nodiscard]] ir::NodeId product_of(int region) const { return members_[region].at(0); }
  /// What it reads of other regions becomes inputs, and what they read of it outputs, laid out as a plan would have
  /// them.
  [[nodiscard]] ir::Graph cut_out(int region) const;
  /// The same for regions that are cut out alike, and much quicker to get.
  [[nodiscard]] std::string structure(int region) const;

 private:
  [[nodiscard]] bool is_copied(ir::NodeId node, int region) const;
  /// What the region's graph has, in order.
  [[nodiscard]] std::vector<ir::NodeId> nodes_of(int region) const;
  [[nodiscard]] ir::GraphInput as_input(ir::NodeId node) const;

  const ir::Graph& graph_;
  std::vector<int> regions_;                      // of each node
  std::vector<std::vector<ir::NodeId>> members_;  // of each region, those that a result depends on
  std::multimap<ir::NodeId, ir::Spec> exits_;     // what has to be in memory for the caller or another region
  std::vector<bool> is_shallow_;                  // computed from inputs alone, wherever it is needed
};

}  // namespace fusechain::plan
