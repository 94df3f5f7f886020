// The sm_90a main loop of convolutions. Three warps gather patches of the input and one thread fetches the weights with
// TMA, while two warpgroups multiply.
#pragma once

#include "fusechain/sources/product/handover.cuh"
#include "fusechain/sources/product/patch/multiplier.cuh"

namespace fc {

template <class L, class P, class A, class B>
class PatchProduct {
  using Pixels = Patch<L, P, A>;
  using Multiplier = PatchMultiplier<L, P, A>;
  using Ring = typename Multiplier::Ring;
  using Tiles = TileOrder<L, P>;
  using Finished = Handover<L, P, Ring>;

  static constexpr int kChunks = ceil_div(A::kChannels, Pixels::kChannels);

  // The last warp of the loaders fetches the weights instead of gathering, unless they are kept.
  static constexpr int kGatherers = P::kKeepsWeights ? 128 : 96;
  static constexpr int kFirstGatherer = Finished::kFirstLoader;
  static constexpr int kThreads = kFirstGatherer + 128;

  // Every thread starts with an equal share of the registers, which the stages' own warps keep.
  static constexpr int kStartingRegisters = 65536 / kThreads / 8 * 8;
  static constexpr int kGathererRegisters = Finished::kPipelined ? 64 : 72;
  static constexpr int kMultiplierRegisters = kStartingRegisters + (kStartingRegisters - kGathererRegisters) / 2;

  struct Shared {
    char patches[A::kPatches][Pixels::kBytes];
    typename Multiplier::Distances distances;
    RingBarriers<A::kPatches> gathered;
  };
  static_assert(sizeof(Shared) <= A::kSharedBytes);

 public:
  template <class Prepare, class Stages>
  static FC_DEVICE void run(const typename A::Element* a, const TensorMap& b, Prepare& prepare, Stages& stages) {
    if (thread_index() == 0) {
      shared().gathered.init(kGatherers, kMultipliers);
      Finished::init();
    }
    Multiplier::template tabulate<kThreads>(shared().distances);
    sync_threads<kThreads>();
    Ring::sync_cluster();
    follow_previous_launch();
    if (P::kKeepsWeights && thread_index() == 0) fetch_weights(b);
    // Each role ends by waiting for the cluster, since a block must outlive its peer's arrivals.
    const int warp_start = warp_uniform(thread_index() & ~31);
    if (warp_start >= kFirstGatherer) {
      shrink_registers<kGathererRegisters>();
      if (warp_start < kFirstGatherer + kGatherers) {
        gather(a);
      } else if (thread_index() == kThreads - 32) {
        fetch_weights(b);
      }
      sync_warp();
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
  static FC_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory() + A::kSharedOffset); }

  static FC_DEVICE void gather(const typename A::Element* a) {
    using Source = typename Pixels::Source;
    RingCursor<A::kPatches> at;
    Tiles::for_each_number([&](int number) {
      const TilePlace<L> tile = Tiles::locate(number);
      const int following = Tiles::after(number);
#pragma unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk, at = at.next()) {
        const bool is_last = chunk == kChunks - 1;
        const Source source = {L::origin_of(tile.block), chunk * Pixels::kChannels};
        const Source next = {L::origin_of(Tiles::locate(is_last ? following : number).block),
                             is_last ? 0 : source.channel + Pixels::kChannels};
        shared().gathered.wait_until_empty(at);
        if (tile.is_real) {
          Pixels::template fill<kGatherers>(shared().patches[at.slot], a, source, next,
                                            thread_index() - kFirstGatherer);
        }
        shared().gathered.mark_full(at);
      }
    });
  }

  static FC_DEVICE void fetch_weights(const TensorMap& b) {
    constexpr int kStepDepth = kLineBytes / sizeof(typename A::Element);
    typename Ring::Cursor at;
    u32 tiles = 0;
    const auto fetch = [&](const TilePlace<L>& tile) {
      const auto corner = L::origin_of(tile.block);
      Ring::feed(at, tiles++, kChunks * Multiplier::kSteps, [&](auto& stage, Barrier& full, int step) {
#pragma unroll
        for (int plane = 0; plane < Multiplier::kPlanes; ++plane) {
          load_rows<B, Multiplier::kWidth, P::kClusterRows>(stage.b[plane], b, full, step * kStepDepth,
                                                            P::column(corner),
                                                            P::batch(corner) * Multiplier::kPlanes + plane);
        }
      });
    };
    if constexpr (P::kKeepsWeights) {
      fetch(Tiles::locate(Tiles::first()));
    } else {
      Tiles::for_each(fetch);
    }
  }

  template <class Prepare, class Stages>
  static FC_DEVICE void multiply_tiles(Prepare& prepare, Stages& stages) {
    typename Ring::Cursor weights;
    RingCursor<A::kPatches> patch;
    Finished finished;
    Tiles::for_each([&](const TilePlace<L>& tile) {
      Multiplier multiplier(shared().distances);
      if constexpr (P::kKeepsWeights) weights = {};
#pragma unroll 1
      for (int chunk = 0; chunk < kChunks; ++chunk, patch = patch.next()) {
        if (chunk == kChunks - 1) Finished::announce(tile, prepare);
        shared().gathered.wait_until_full(patch);
        multiplier.multiply(shared().patches[patch.slot], weights, [&] { shared().gathered.mark_empty(patch); });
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
