#include "plan/plan.hpp"

#include <algorithm>

#include "plan/kernel/affine.hpp"

namespace fusechain::plan {

std::int64_t Launch::blocks_at(std::span<const std::int64_t> variables) const {
  if (tiles.empty()) return info.blocks;
  std::int64_t blocks = 1;
  for (const TileRun& run : tiles) {
    std::int64_t count = 1;
    for (const auto& [extent, each] : run.dims) count *= ceil_div(extent.at(variables), each);
    blocks *= round_up(ceil_div(count, run.per_block), run.per_cluster);
  }
  return std::min(blocks, info.blocks);
}

std::vector<const Launch*> launches_in(const std::vector<Step>& steps) {
  std::vector<const Launch*> launches;
  for (const Step& step : steps) {
    if (const auto* launch = std::get_if<Launch>(&step)) launches.push_back(launch);
  }
  return launches;
}

std::vector<const Launch*> Plan::launches() const {
  std::vector<const Launch*> all = launches_in(preparation);
  std::ranges::copy(launches_in(steps), std::back_inserter(all));
  return all;
}

std::set<BufferId> Plan::kept_buffers() const {
  std::set<BufferId> kept;
  for (const Launch* launch : launches_in(steps)) {
    for (const Argument& argument : launch->arguments) {
      const std::optional<BufferId> id = buffer_of(argument);
      if (id && buffers[*id].kind == Buffer::Kind::derived) kept.insert(*id);
    }
  }
  return kept;
}

}  // namespace fusechain::plan
