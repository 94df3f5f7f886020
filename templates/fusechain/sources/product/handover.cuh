// How the multipliers of an sm_90 loop pass a finished tile to the stages.
//
// They may run the stages themselves, with all the registers that the accumulators had. With `P::kQueuedTiles` the
// stages have warps of their own instead, and finish one tile while the next is multiplied.
#pragma once

#include "fusechain/sources/product/ring.cuh"
#include "fusechain/sources/product/tile.cuh"

namespace fc {

template <class L, class P, class Ring>
class Handover {
 public:
  static constexpr bool kPipelined = P::kQueuedTiles > 0;
  // The threads, in order: the stages', the multipliers where those are others, and the loaders.
  static constexpr int kFirstLoader = kPipelined ? L::kThreads + kMultipliers : kMultipliers;

  static FC_DEVICE void init() {
    if constexpr (kPipelined) queue().init(kMultipliers, L::kThreads);
    Ring::init();
  }

  // For the multipliers, shortly before the tile is finished.
  template <class Prepare>
  static FC_DEVICE void announce(const TilePlace<L>& tile, Prepare& prepare) {
    if constexpr (!kPipelined) prepare_stages(tile, prepare);
  }

  // For the multipliers. `put` writes their accumulators to a `Staging`.
  template <class Stages, class Put>
  FC_DEVICE void pass(const TilePlace<L>& tile, Stages& stages, Put put) {
    if constexpr (kPipelined) {
      queue().wait_until_empty(at_);
      put(queued());
      queue().mark_full(at_);
      at_ = at_.next();
    } else {
      sync_stages<L>();  // the other warpgroup may still be reading what the staged tile overwrites
      put(Staging<L, P>());
      share_sums([] {
#pragma unroll
        for (int sibling = 0; sibling < P::kSiblings; ++sibling) Staging<L, P>().of_sibling(sibling).add_parts();
      });
      sync_stages<L>();
      run_stages(tile, stages, Staging<L, P>(), [] { Ring::release_staging(); });
      outlive_readers();
    }
  }

  // For the loaders, since every thread counts in a cluster's barrier.
  static FC_DEVICE void attend_barriers() {
    share_sums([] {});
    outlive_readers();
  }

  // For the stages' own warps.
  template <class Prepare, class Stages>
  FC_DEVICE void finish_tiles(Prepare& prepare, Stages& stages) {
    if constexpr (kPipelined) {
      TileOrder<L, P>::for_each([&](const TilePlace<L>& tile) {
        prepare_stages(tile, prepare);
        queue().wait_until_full(at_);
        run_stages(tile, stages, queued(), [&] { queue().mark_empty(at_); });
        at_ = at_.next();
      });
    }
  }

 private:
  static constexpr int kSlots = kPipelined ? P::kQueuedTiles : 1;

  // Blocks that divide K have one tile each. They `read` each other's staged sums, and none may end before all have.
  static FC_DEVICE void share_sums(auto read) {
    if constexpr (P::kParts > 1) {
      cluster_arrive_sharing();
      cluster_wait();
      read();
      cluster_arrive_sharing();
    }
  }
  static FC_DEVICE void outlive_readers() {
    if constexpr (P::kParts > 1) cluster_wait();
  }

  static FC_DEVICE auto& queue() { return *reinterpret_cast<RingBarriers<kSlots>*>(Ring::past_barriers()); }
  FC_DEVICE Staging<L, P> queued() const { return Staging<L, P>(at_.slot * P::kStagedBytes); }

  RingCursor<kSlots> at_;
};

}  // namespace fc
