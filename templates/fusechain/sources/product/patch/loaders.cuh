// The warpgroup that feeds a patch loop. Three warps gather patches of the input, and one thread fetches the weights
// with TMA. Where the weights are fetched once and kept, the fourth warp gathers too.
#pragma once

#include "fusechain/sources/product/patch/steps.cuh"
#include "fusechain/sources/product/tile_order.cuh"

namespace fc {

template <class L, class P, class A, class B>
class PatchLoaders {
  using Pixels = Patch<L, P, A>;
  using Steps = PatchSteps<L, P, A>;
  using Tiles = TileOrder<L, P>;
  static constexpr int kCrews = L::Shape::kCrews;
  static constexpr int kGatherers = P::kKeepsWeights ? 128 : 96;
  static constexpr int kTeamSize = kGatherers / A::kTeams;
  static_assert(A::kPatches % A::kTeams == 0);

 public:
  using Ring = StageRing<P, typename Steps::Weights, kMultipliers / kCrews>;

  struct Shared {
    char patches[A::kPatches][Pixels::kBytes];
    typename Steps::Distances distances;
    RingBarriers<A::kPatches> gathered;
  };
  static_assert(sizeof(Shared) <= A::kSharedBytes);
  static FC_DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory() + A::kSharedOffset); }

  // All `Threads` of the block call this, once thread 0 has set up the ring.
  template <int Threads>
  static FC_DEVICE void start(const TensorMap& b) {
    if (thread_index() == 0) shared().gathered.init(kTeamSize, kMultipliers / kCrews * P::kCrewColumns);
    Steps::template tabulate<Threads>(shared().distances);
    if constexpr (A::kIsPlanar && A::kCells == 1) clear_patches<Threads>();
    sync_threads<Threads>();
    Ring::sync_cluster();
    follow_previous_launch();
    if (P::kKeepsWeights && thread_index() == 0) fetch_weights(b);
  }

  static FC_DEVICE void run(const typename A::Element* a, const TensorMap& b) {
    const int thread = digit<1, 128>(thread_index());
    if (warp_uniform(thread & ~31) < kGatherers) {
      gather(a, thread);
    } else if (thread == kGatherers) {
      fetch_weights(b);
    }
    sync_warp();
  }

 private:
  template <int Threads>
  static FC_DEVICE void clear_patches() {
#pragma unroll 1
    for (int byte = 16 * thread_index(); byte < A::kPatches * Pixels::kBytes; byte += 16 * Threads)
      store_words<16>(reinterpret_cast<char*>(&shared().patches) + byte, {});
    fence_async_proxy();
  }

  static FC_DEVICE void gather(const typename A::Element* a, int thread) {
    using Source = typename Pixels::Source;
    RingCursor<A::kPatches> at;
    int others_first = A::kTeams > 1 ? digit<kTeamSize>(thread) : 0;
    Tiles::for_each_number([&](int number, int crew) {
      if (P::kCrewColumns > 1 && crew > 0) return;
#pragma unroll 1
      for (int chunk = 0; chunk < Steps::kChunks; ++chunk, at = at.next()) {
        if (A::kTeams > 1 && others_first-- > 0) continue;
        others_first = A::kTeams - 1;
        const TilePlace<L> tile = Tiles::locate(number);
        const int ahead = chunk + A::kTeams;
        const Source source = {L::origin_of(tile.block), chunk * Pixels::kChannels};
        const Source next = {L::origin_of(Tiles::locate(Tiles::after(number, digit<Steps::kChunks>(ahead))).block),
                             digit<1, Steps::kChunks>(ahead) * Pixels::kChannels};
        shared().gathered.wait_until_empty(at);
        if (tile.is_real)
          Pixels::template fill<kTeamSize>(shared().patches[at.slot], a, source, next, digit<1, kTeamSize>(thread));
        if constexpr (A::kIsPlanar) fence_async_proxy();
        shared().gathered.mark_full(at);
      }
    });
  }

  static FC_DEVICE void fetch_weights(const TensorMap& b) {
    constexpr int kStepDepth = kLineBytes / sizeof(typename A::Element);
    typename Ring::Cursor at;
    u32 tiles = 0;
    const auto fetch = [&](int number, int crew) {
      const auto corner = L::origin_of(Tiles::locate(number, crew).block);
      Ring::feed(at, tiles++, Steps::kChunks * Steps::kCount, [&](auto& weights, Barrier& full, int step) {
#pragma unroll
        for (int plane = 0; plane < Steps::kPlanes; ++plane) {
          load_rows<B, Steps::kWidth, P::kClusterRows>(weights.plane[plane], b, full, step * kStepDepth,
                                                       P::column(corner), P::batch(corner) * Steps::kPlanes + plane);
        }
      });
    };
    if constexpr (P::kKeepsWeights) {
#pragma unroll 1
      for (int crew = 0; crew < P::kCrewColumns; ++crew) fetch(Tiles::first(), crew);
    } else {
      Tiles::for_each_number(fetch);
    }
  }
};

}  // namespace fc
