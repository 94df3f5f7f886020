// The tensor memory accelerator and the barriers that it signals: sm_90.
#pragma once

#include "fusechain/primitives/memory.cuh"

#define FC_GRID_CONSTANT const __grid_constant__

namespace fc {

struct alignas(128) TensorMap {
  u64 encoded[16];
};

// An mbarrier in shared memory. A phase ends once `arrivals` threads have arrived and all expected bytes have landed.
class Barrier {
 public:
  // Follow with `publish_barriers` and a block or cluster barrier.
  FC_DEVICE void init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals) : "memory");
  }
  FC_DEVICE void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory"); }
  FC_DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()), "r"(bytes) : "memory");
  }
  // Arrives at this barrier's twin in block `rank` of the cluster.
  FC_DEVICE void arrive_at(int rank) {
    asm volatile(
        "{ .reg .b32 remote;\n"
        "  mapa.shared::cluster.u32 remote, %0, %1;\n"
        "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(address()),
        "r"(rank)
        : "memory");
  }
  // Waits until the current phase's parity differs from `parity`. The first phase has parity 0.
  FC_DEVICE void wait(u32 parity) {
    asm volatile(
        "{ .reg .pred done;\n"
        "retry:\n"
        "  mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "  @!done bra retry; }" ::"r"(address()),
        "r"(parity)
        : "memory");
  }
  FC_DEVICE u32 address() const { return detail::shared_address(this); }

 private:
  u64 state_;
};

FC_DEVICE void publish_barriers() { asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory"); }
// Orders this thread's ordinary shared-memory accesses before later ones by TMA or wgmma.
FC_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

FC_DEVICE void prefetch_box(const TensorMap& map, int x, int y, int z) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z));
}
FC_DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

// Copies one box of a rank-3 map to shared memory and counts its bytes on `barrier`. `x` is the fastest coordinate.
FC_DEVICE void load_box(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, %4, %5}], [%2];" ::
          "r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(x), "r"(y), "r"(z)
      : "memory");
}
// The same for a box that nothing reads again, which L2 then evicts before all else.
FC_DEVICE void load_box_once(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z) {
  asm volatile(
      "{ .reg .b64 policy;\n"
      "  createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
      "  cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5}], [%2], policy; }" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(x), "r"(y), "r"(z)
      : "memory");
}
// Those two for a map of rank 5.
FC_DEVICE void load_box(void* shared, const TensorMap& map, Barrier& barrier, const int (&at)[5]) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
      : "memory");
}
FC_DEVICE void load_box_once(void* shared, const TensorMap& map, Barrier& barrier, const int (&at)[5]) {
  asm volatile(
      "{ .reg .b64 policy;\n"
      "  createpolicy.fractional.L2::evict_first.b64 policy, 1.0;\n"
      "  cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], policy; }" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4])
      : "memory");
}
// `load_box` to the same place and barrier in every block of the cluster whose bit is set in `ranks`.
FC_DEVICE void multicast_box(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(x), "r"(y), "r"(z), "h"(ranks)
      : "memory");
}

// Where a box of an im2col map starts: a channel, the first pixel of a window, and how far a tap lies from that.
struct WindowTap {
  int channel, x, y, z, image;
  u16 tap_x, tap_y, tap_z;
};

// Copies one tap of consecutive windows, a line of channels for each, and otherwise works like `load_box`.
FC_DEVICE void load_windows(void* shared, const TensorMap& map, Barrier& barrier, const WindowTap& at) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.image), "h"(at.tap_x),
      "h"(at.tap_y), "h"(at.tap_z)
      : "memory");
}
FC_DEVICE void multicast_windows(void* shared, const TensorMap& map, Barrier& barrier, const WindowTap& at, u16 ranks) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10}, %11;" ::"r"(detail::shared_address(shared)),
      "l"(&map), "r"(barrier.address()), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.image), "h"(at.tap_x),
      "h"(at.tap_y), "h"(at.tap_z), "h"(ranks)
      : "memory");
}

}  // namespace fc
