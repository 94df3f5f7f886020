// Finds the best way to compute a region, by planning it in each.
#pragma once

#include <map>

#include "plan/fuse/partition.hpp"
#include "plan/rewrite/regions.hpp"
#include "plan/rewrite/rewrites.hpp"

namespace fusechain::plan {

struct Choice {
  std::optional<Form> form;  ///< of its product, unless that stays as written
  Statistics statistics = Statistics::fused;
  std::vector<std::string> passed_over{};
};

class Judge {
 public:
  explicit Judge(Ranker& ranker) : ranker_(ranker) {}

  /// Regions of equal structure are judged once.
  const Choice& choose(const Regions& regions, int region);

 private:
  Ranker& ranker_;
  std::map<std::string, Choice> choices_;
};

}  // namespace fusechain::plan
