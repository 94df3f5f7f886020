// Clusters of blocks and their shared memory: sm_90 and later. A cluster is a run of consecutive blocks.
#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

// Every thread of the cluster arrives, then waits, before it may arrive again. Writes made before the arrival are
// visible after the wait.
FC_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
// An arrival that publishes nothing.
FC_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
FC_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// Writes to the place in block `rank` that `shared` is in this block. That block must have started and not ended.
FC_DEVICE void store_to_peer(float* shared, int rank, float value) {
  asm volatile(
      "{ .reg .b32 remote;\n"
      "  mapa.shared::cluster.u32 remote, %0, %1;\n"
      "  st.shared::cluster.f32 [remote], %2; }" ::"r"(detail::shared_address(shared)),
      "r"(rank), "f"(value)
      : "memory");
}

}  // namespace fc
