// The main loop for any target, operand layout and alignment: cp.async into a ring of stages, then mma.sync or FMA.
#pragma once

#include "fusechain/sources/product/portable/multipliers.cuh"

namespace fc {

// The staged tile takes the ring's place, so a tile's loads start only after the stages of the one before.
template <class L, class P, class A, class B, class Prepare, class Stages>
FC_DEVICE void portable_product(const typename A::Element* a, const typename B::Element* b, Prepare prepare,
                                Stages stages) {
  struct Stage {
    FactorTile<L, P, A, P::kRows> a;
    FactorTile<L, P, B, P::kColumns> b;
  };
  constexpr int kStepDepth = decltype(Stage::a)::kDepth;
  const int steps = digit<kStepDepth>(P::depth() - 1) + 1;
  const auto stage_of = [](int step) -> Stage& {
    return reinterpret_cast<Stage*>(shared_memory())[digit<1, P::kStages>(step)];
  };
  follow_previous_launch();

  TileOrder<L, P>::for_each([&](const TilePlace<L>& tile) {
    auto multiplier = make_multiplier<L, P>();
    constexpr int kParts = decltype(multiplier)::kFillParts;
    const auto corner = L::origin_of(tile.block);
    const auto fill = [&](int step, int part) {
      if (step >= steps) return;
      const auto k = typename L::Index{step} * kStepDepth;
      stage_of(step).a.template fill<kParts>(a, P::batch(corner), P::row(corner), k, part);
      stage_of(step).b.template fill<kParts>(b, P::batch(corner), P::column(corner), k, part);
    };
    const auto wait_for = [&](int step) -> const Stage& {
      wait_copies<P::kStages - 2>();
      sync_stages<L>();
      return stage_of(step);
    };

    sync_stages<L>();  // the stages of the tile before may still be reading
#pragma unroll 1
    for (int step = 0; step < P::kStages - 1; ++step) {
#pragma unroll
      for (int part = 0; part < kParts; ++part) fill(step, part);
      commit_copies();
    }
    multiplier.start(wait_for(0));
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      multiplier.multiply(
          stage_of(step), [&](int part) { fill(step + P::kStages - 1, part); },
          [&]() -> const Stage& {
            commit_copies();
            return wait_for(step + 1);
          });
    }
    prepare_stages(tile, prepare);
    sync_stages<L>();
    multiplier.stage();
    sync_stages<L>();
    run_stages(tile, stages, Staging<L, P>(), [] {});
  });
}

}  // namespace fc
