// The sm_90a main loop of convolutions in which two warpgroups multiply each tile together, and then stage it.
#pragma once

#include "fusechain/sources/product/handover.cuh"
#include "fusechain/sources/product/patch/loaders.cuh"
#include "fusechain/sources/product/patch/multiplier.cuh"

namespace fc {

template <class L, class P, class A, class B>
class PatchProduct {
  using Loaders = PatchLoaders<L, P, A, B>;
  using Ring = typename Loaders::Ring;
  using Finished = Handover<L, P, Ring>;
  static constexpr int kChunks = PatchSteps<L, P, A>::kChunks;
  static constexpr int kThreads = Finished::kFirstLoader + 128;

  // Every thread starts with an equal share of the registers, which the stages' own warps keep.
  static constexpr int kStartingRegisters = 65536 / kThreads / 8 * 8;
  static constexpr int kLoaderRegisters = Finished::kPipelined ? 64 : 72;
  static constexpr int kMultiplierRegisters = kStartingRegisters + (kStartingRegisters - kLoaderRegisters) / 2;

 public:
  template <class Prepare, class Stages>
  static FC_DEVICE void run(const typename A::Element* a, const TensorMap& b, Prepare& prepare, Stages& stages) {
    if (thread_index() == 0) Finished::init();
    Loaders::template start<kThreads>(b);
    // Each role ends by waiting for the cluster, since a block must outlive its peer's arrivals.
    const int warp_start = warp_uniform(thread_index() & ~31);
    if (warp_start >= Finished::kFirstLoader) {
      shrink_registers<kLoaderRegisters>();
      Loaders::run(a, b);
      Ring::sync_cluster();
    } else if (Finished::kPipelined && warp_start < L::kThreads) {
      Finished().finish_tiles(prepare, stages);
      Ring::sync_cluster();
    } else {
      grow_registers<kMultiplierRegisters>();
      multiply_tiles(prepare, stages);
      Ring::sync_cluster();
    }
  }

 private:
  template <class Prepare, class Stages>
  static FC_DEVICE void multiply_tiles(Prepare& prepare, Stages& stages) {
    typename Ring::Cursor weights;
    RingCursor<A::kPatches> patch;
    Finished finished;
    TileOrder<L, P>::for_each([&](const TilePlace<L>& tile) {
      PatchMultiplier<L, P, A, Ring> multiplier(Loaders::shared().distances);
      if constexpr (P::kKeepsWeights) weights = {};
#pragma unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk, patch = patch.next()) {
        if (chunk == kChunks - 1) Finished::announce(tile, prepare);
        Loaders::shared().gathered.wait_until_full(patch);
        multiplier.multiply(Loaders::shared().patches[patch.slot], weights,
                            [&] { Loaders::shared().gathered.mark_empty(patch); });
      }
      finished.pass(tile, stages, [&](const auto& staging) { multiplier.stage(staging); });
    });
  }
};

template <class L, class P, class A, class B, class Prepare, class Stages>
FC_DEVICE void patch_product(const typename A::Element* a, const TensorMap& b, Prepare prepare, Stages stages) {
  PatchProduct<L, P, A, B>::run(a, b, prepare, stages);
}

}  // namespace fc
