// What a kernel leaves in memory: the sinks that it reaches, and what later launches need of it.
#pragma once

#include <map>
#include <optional>

#include "plan/fuse/fusion.hpp"

namespace fusechain::plan {

/// Registers, compile time and the scheduler's search all grow with this.
inline constexpr std::size_t kMaxSinks = 16;

/// The nodes that a kernel computes once per element, with the index of each.
using Members = std::map<ir::NodeId, Index>;

/// Gives the builder's kernel its stores, and notes them in `fusion`. `wanted` is stored whatever its users are.
void add_stores(const Ledger& ledger, const Members& members, const Limits& limits, std::optional<Prerequisite> wanted,
                KernelBuilder& builder, Fusion& fusion);

}  // namespace fusechain::plan
