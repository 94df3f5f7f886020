// The sm_90a main loop of convolutions whose stages run on the accumulators themselves.
//
// Its two warpgroups are one crew that takes 128 filters, or two crews with tiles of 64. Those take turns at the tensor
// cores, so that one runs its stages while the other multiplies.
#pragma once

#include "fusechain/sources/product/patch/loaders.cuh"
#include "fusechain/sources/product/planar/multiplier.cuh"
#include "fusechain/sources/product/tile.cuh"

namespace fc {

template <class L, class P, class A, class B>
class PlanarProduct {
  using Loaders = PatchLoaders<L, P, A, B>;
  using Ring = typename Loaders::Ring;
  using Steps = PatchSteps<L, P, A>;
  using Tiles = TileOrder<L, P>;
  static constexpr int kCrews = L::Shape::kCrews;
  static constexpr int kLoaderRegisters = 104;
  static constexpr int kCrewRegisters = 200;

 public:
  template <class Prepare, class Stages>
  static FC_DEVICE void run(const typename A::Element* a, const TensorMap& b, Prepare& prepare, Stages& stages) {
    if (thread_index() == 0) {
      for (int crew = 0; kCrews > 1 && crew < kCrews; ++crew) turn_ended(crew).init(L::kThreads);
      Ring::init();
    }
    Loaders::template start<kMultipliers + 128>(b);
    if (warp_uniform(thread_index()) >= kMultipliers) {
      shrink_registers<kLoaderRegisters>();
      Loaders::run(a, b);
    } else {
      grow_registers<kCrewRegisters>();
      if (const int crew = warp_uniform(L::crew()); Tiles::has_tiles(crew)) take_turns(crew, prepare, stages);
    }
  }

 private:
  static FC_DEVICE Barrier& turn_ended(int crew) { return reinterpret_cast<Barrier*>(Ring::past_barriers())[crew]; }

  // The loaders serve both crews' tiles in order, so each crew skips the other's in the rings.
  template <class Prepare, class Stages>
  static FC_DEVICE void take_turns(int crew, Prepare& prepare, Stages& stages) {
    constexpr int kTileSteps = Steps::kChunks * Steps::kCount;
    const bool has_partner = kCrews > 1 && Tiles::has_tiles(1);
    typename Ring::Cursor weights;
    RingCursor<A::kPatches> patch;
    u32 partner_turns = 0;
    bool follows_partner = crew > 0;
#pragma unroll 1
    for (int number = Tiles::first(crew); number < Tiles::count(); number += P::kWave) {
      if (follows_partner) weights = weights.after(kTileSteps);
      if (follows_partner && P::kCrewColumns == 1) patch = patch.after(Steps::kChunks);
      if constexpr (P::kKeepsWeights) weights = {P::kCrewColumns > 1 ? crew * kTileSteps : 0};
      FilterMultiplier<L, P, A, Loaders> multiplier(weights, patch);
      multiplier.multiply(
          [&] {
            if (follows_partner) turn_ended(1 - crew).wait(partner_turns++ & 1);
          },
          [&] {
            if (has_partner) turn_ended(crew).arrive();
          });
      follows_partner = has_partner;
      const TilePlace<L> tile = Tiles::locate(number, crew);
      prepare_stages(tile, prepare);
      run_unstaged<P>(tile, stages, multiplier);
    }
  }
};

template <class L, class P, class A, class B, class Prepare, class Stages>
FC_DEVICE void planar_product(const typename A::Element* a, const TensorMap& b, Prepare prepare, Stages stages) {
  PlanarProduct<L, P, A, B>::run(a, b, prepare, stages);
}

}  // namespace fc
