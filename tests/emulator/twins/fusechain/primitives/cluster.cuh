#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

using emu::cluster_arrive;
inline void cluster_arrive_relaxed() { emu::cluster_arrive(); }
inline void cluster_arrive_sharing() { emu::cluster_arrive(); }
using emu::cluster_wait;
using emu::in_peer;
using emu::store_to_peer;

}  // namespace fc
