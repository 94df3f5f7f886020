// Finds the best way to compute a region, by planning it in each.
#pragma once

#include "plan/fuse/partition.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {

struct Choice {
  std::optional<Form> form;  ///< of its product, unless that stays as written
  Statistics statistics = Statistics::fused;
  std::vector<std::string> passed_over{};
  Ranker* ranker = nullptr;  ///< the one that it was chosen with
};

/// For the graph of one region.
Choice choose(const ir::Graph& region, Ranker& ranker);

}  // namespace fusechain::plan
