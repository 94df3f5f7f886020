// What templates/fusechain/stages/scan.cuh asks of a tiling.
#include <algorithm>
#include <span>

#include "plan/schedule/stream/stream.hpp"

namespace fusechain::plan {
namespace {

/// To the mailboxes, one after another, in each step of a scan across the grid.
constexpr std::int64_t kMostTrips = 5;

/// Lanes between a thread's repeats cost shuffles for each repeat, so they are there only to cover whole lines.
int inner_lanes(std::span<const Dimension> faster, const Tiling& tiling) {
  int threads = 1;
  int elements = 1;
  for (const Dimension& dim : faster) {
    threads *= dim.tiling.threads;
    elements *= dim.tiling.threads * dim.tiling.vector;
  }
  return elements >= 32 ? 1 : std::min(tiling.threads, 32 / threads);
}

}  // namespace

bool lay_out_scans(const Kernel& kernel, Schedule& schedule) {
  for (std::size_t r = 0; r < kernel.reductions.size(); ++r) {
    const Reduction& scan = kernel.reductions[r];
    if (!scan.is_scan()) continue;
    const auto dim = std::ranges::find(schedule.dims, scan.order, &Dimension::axes);
    const Scope scope = schedule.scopes[r];
    if (dim == schedule.dims.end() || schedule.is_sliding() || scope == Scope::cluster || scope == Scope::split)
      return false;
    Tiling& tiling = dim->tiling;
    if (scope == Scope::grid && ceil_div(tiling.blocks, tiling.threads) > kMostTrips) return false;
    tiling.outer_threads = tiling.threads / inner_lanes(std::span(schedule.dims.begin(), dim), tiling);
    tiling.interleaved = scope == Scope::grid;
  }
  return true;
}

}  // namespace fusechain::plan
