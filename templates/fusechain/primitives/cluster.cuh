// Clusters of blocks and their shared memory: sm_90 and later. A cluster is a run of consecutive blocks.
#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

// Every thread of the cluster arrives, then waits, before it may arrive again. Writes made before the arrival are
// visible after the wait.
FC_DEVICE void cluster_arrive() { asm volatile("barrier.cluster.arrive;" ::: "memory"); }
// An arrival that publishes nothing.
FC_DEVICE void cluster_arrive_relaxed() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
// One that publishes only the block's shared memory, and so does not wait for device memory where PTX can say that.
FC_DEVICE void cluster_arrive_sharing() {
#if __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1208
  asm volatile("fence.release.sync_restrict::shared::cta.cluster;" ::: "memory");
  cluster_arrive_relaxed();
#else
  cluster_arrive();
#endif
}
FC_DEVICE void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

// The place in block `rank` that `shared` is in this block. That block must have started and not ended.
FC_DEVICE const float* in_peer(const float* shared, int rank) {
  asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
  return shared;
}

// Writes to that place.
FC_DEVICE void store_to_peer(float* shared, int rank, float value) {
  asm volatile(
      "{ .reg .b32 remote;\n"
      "  mapa.shared::cluster.u32 remote, %0, %1;\n"
      "  st.shared::cluster.f32 [remote], %2; }" ::"r"(detail::shared_address(shared)),
      "r"(rank), "f"(value)
      : "memory");
}

}  // namespace fc
