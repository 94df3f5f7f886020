// Rings of shared-memory buffers that loader warps fill and the multiplying warps empty: sm_90.
#pragma once

#include "fusechain/primitives/cluster.cuh"
#include "fusechain/primitives/tma.cuh"
#include "fusechain/sources/product/mapped_factor.cuh"

namespace fc {

// Two warpgroups.
inline constexpr int kMultipliers = 256;

// A place in a ring, and the parity of the lap.
template <int Slots>
struct RingCursor {
  int slot = 0;
  u32 lap = 0;
  FC_DEVICE RingCursor next() const { return slot + 1 < Slots ? RingCursor{slot + 1, lap} : RingCursor{0, lap ^ 1}; }
  FC_DEVICE RingCursor after(int steps) const {
    return {digit<1, Slots>(slot + steps), lap ^ digit<Slots, 2>(slot + steps)};
  }
  FC_DEVICE RingCursor previous() const {
    return slot > 0 ? RingCursor{slot - 1, lap} : RingCursor{Slots - 1, lap ^ 1};
  }
};

template <int Slots>
struct RingBarriers {
  Barrier full[Slots];
  Barrier empty[Slots];

  FC_DEVICE void init(int fillers, int readers) {
    for (Barrier& barrier : full) barrier.init(fillers);
    for (Barrier& barrier : empty) barrier.init(readers);
  }
  FC_DEVICE void wait_until_full(const RingCursor<Slots>& at) { full[at.slot].wait(at.lap); }
  FC_DEVICE void wait_until_empty(const RingCursor<Slots>& at) { empty[at.slot].wait(at.lap ^ 1); }

  // For rings that threads fill and read. Each arrives itself: racecheck does not follow one lane arriving for a warp.
  FC_DEVICE void mark_full(const RingCursor<Slots>& at) { full[at.slot].arrive(); }
  FC_DEVICE void mark_empty(const RingCursor<Slots>& at) { empty[at.slot].arrive(); }
};

// The ring of `Stage`s that one thread fills by TMA. It starts shared memory, and the staged tile may overlap its end.
// `Readers` threads of each block read a stage.
template <class P, class Stage, int Readers = kMultipliers>
class StageRing {
  // The staged tile overlaps the ring from this stage on.
  static constexpr int kClearStages = P::kStagingOffset / sizeof(Stage);
  static constexpr bool kIsUnderStaging = kClearStages < P::kStages;

 public:
  // The blocks that fill each other's rings.
  static constexpr int kSharers = P::kClusterRows * P::kClusterColumns / P::kParts;
  using Cursor = RingCursor<P::kStages>;

  static FC_DEVICE Stage& stage(const Cursor& at) { return reinterpret_cast<Stage*>(shared_memory())[at.slot]; }

  static FC_DEVICE void init() {
    barriers().init(1, Readers / 32 * kSharers);
    barriers().staging_free.init(kMultipliers / 32 * kSharers);
    publish_barriers();
  }

  // The planner leaves room here for the barriers of a queue of tiles, or of two crews.
  static FC_DEVICE char* past_barriers() { return reinterpret_cast<char*>(&barriers() + 1); }

  static FC_DEVICE void sync_cluster() {
    if constexpr (kSharers > 1) cluster_arrive(), cluster_wait();
  }

  // Has `load(stage, barrier, step)` start the copies of each step of the block's tile number `tile`.
  template <class Load>
  static FC_DEVICE void feed(Cursor& at, u32 tile, int steps, Load load) {
    bool staging_is_free = !kIsUnderStaging;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at = at.next()) {
      // Waiting once in every tile, needed or not, keeps the barrier from running a phase ahead.
      if (!staging_is_free && (at.slot >= kClearStages || step == steps - 1)) {
        barriers().staging_free.wait(~tile & 1);
        staging_is_free = true;
      }
      Barrier& full = barriers().full[at.slot];
      barriers().wait_until_empty(at);
      full.arrive_expecting(sizeof(Stage));
      load(stage(at), full, step);
    }
  }

  // A block must outlive its peers' arrivals. This waits for the last of them, after so many tiles.
  static FC_DEVICE void drain(Cursor at, u32 tiles) {
    if constexpr (kSharers > 1) {
#pragma unroll 1
      for (int i = 0; i < P::kStages; ++i, at = at.next()) barriers().wait_until_empty(at);
      if constexpr (kIsUnderStaging) barriers().staging_free.wait(~tiles & 1);
    }
  }

  static FC_DEVICE void wait_until_full(const Cursor& at) { barriers().wait_until_full(at); }
  static FC_DEVICE void release(const Cursor& at) { tell_cluster(barriers().empty[at.slot]); }

  static FC_DEVICE void release_staging() {
    if constexpr (kIsUnderStaging) {
      fence_async_proxy();
      sync_warp();
      tell_cluster(barriers().staging_free);
    }
  }

 private:
  struct Barriers : RingBarriers<P::kStages> {
    Barrier staging_free;
  };
  static FC_DEVICE Barriers& barriers() { return *reinterpret_cast<Barriers*>(shared_memory() + P::kBarrierOffset); }

  // Every block of the cluster writes into this one's ring, so each warp tells them all.
  static FC_DEVICE void tell_cluster(Barrier& barrier) {
    const int lane = thread_index() & 31;
    if (lane >= kSharers) return;
    if constexpr (kSharers == 1) {
      barrier.arrive();
    } else {
      barrier.arrive_at(lane);
    }
  }
};

}  // namespace fc
