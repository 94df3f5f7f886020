// The sm_90a main loop of 16-bit attention: one warp loads by TMA, and each of up to four warpgroups has 64 rows.
//
// The exponentials take as long as a product, so the two must overlap. Several warpgroups do that by themselves. A
// pipelined one also starts the next keys' product along with the values', and begins its softmax while that runs.
#pragma once

#include "fusechain/primitives/wgmma.cuh"
#include "fusechain/sources/attention/hopper/rings.cuh"
#include "fusechain/sources/attention/warp_rows.cuh"

namespace fc {

template <class L, class A, class Rings, class Scores, class Judge>
class AttendingGroup {
 public:
  FC_DEVICE explicit AttendingGroup(const Scores& scores) : scores_(scores) {}

  template <class Stages>
  FC_DEVICE void attend(const Item& item, Stages& stages) {
    Rows rows(item, warp_, scores_);
    KeyWalk<A, NoJudge> walk(item, NoJudge{});
    Weights weights;
    rings_.query_ring.wait_until_full(query_at_);
    KeyTile tile = step<false>(rows, walk, weights);
#pragma unroll 1
    while (!tile.is_last) tile = step<true>(rows, walk, weights);
    start_values(rows, weights);
    finish_values(rows);
    rows.finish(stages);
  }

 private:
  using Rows = WarpRows<L, A, Scores>;
  using Weights = u32[A::kSums][A::kKeys / 4];

  // Makes the weights of the next tile, and if it `Follows` one, uses up those of that.
  template <bool Follows>
  FC_DEVICE KeyTile step(Rows& rows, KeyWalk<A, NoJudge>& walk, Weights& weights) {
    constexpr bool kOverlaps = Follows && A::kIsPipelined;
    if constexpr (Follows && !kOverlaps) start_values(rows, weights), finish_values(rows);

    typename Rows::Products products;
    rings_.key_ring.wait_until_full(key_at_);
    const KeyTile tile = next_tile(walk);
    start_products(products);
    if constexpr (kOverlaps) start_values(rows, weights);
    wgmma_wait<kOverlaps ? 1 : 0>();
    pin_each(products);
    if constexpr (Rings::kHasPartners)
      key_at_ = key_at_.next();
    else
      release(rings_.key_ring, key_at_);
    if (A::kHasSoftmax && tile.is_last) release(rings_.query_ring, query_at_);

    rows.weigh(products, tile);
    // A softmax has branches. Without this one, the compiler would move the formulas behind the wait.
    if constexpr (!A::kHasSoftmax) {
      pin_each(products);
      if (tile.is_last) release(rings_.query_ring, query_at_);
    }
    if constexpr (kOverlaps) finish_values(rows);
    if constexpr (Follows) rows.rescale();
#pragma unroll
    for (int which = 0; which < A::kSums; ++which) pack_pairs<A::kOperands>(weights[which], products[which]);
    return tile;
  }

  // The lane that releases a slot reads its note.
  FC_DEVICE KeyTile next_tile(KeyWalk<A, NoJudge>& walk) const {
    if constexpr (kSame<Judge, NoJudge>) return walk.next();
    return Rings::tile_of(warp_uniform(is_first_lane() ? rings_.notes[key_at_.slot] : 0));
  }

  FC_DEVICE void start_products(typename Rows::Products& products) const {
    wgmma_fence();
#pragma unroll
    for (int which = 0; which < A::kProducts; ++which) {
      const u64 rows = matrix_descriptor(rings_.queries[which][query_at_.slot] + group() * 64 * kLineBytes);
      const u64 keys = matrix_descriptor(which == 0 ? rings_.keys[key_at_.slot] : rings_.values[key_at_.slot]);
#pragma unroll
      for (int slice = 0; slice < ceil_div(A::kDepth, 16); ++slice) {
        warpgroup_mma<A::kOperands, A::kKeys, false, false>(products[which], rows + Rings::Queries::slice_offset(slice),
                                                            keys + Rings::Keys::slice_offset(slice), slice > 0);
      }
    }
    wgmma_commit();
  }

  FC_DEVICE void start_values(Rows& rows, const Weights& weights) const {
    if constexpr (!Rings::kHasPartners) rings_.value_ring.wait_until_full(value_at_);
    pin_each(rows.sums);
    wgmma_fence();
#pragma unroll
    for (int which = 0; which < A::kSums; ++which) {
      const char* const tile = sums_keys<A>(which) ? rings_.keys[value_at_.slot] : rings_.values[value_at_.slot];
      const u64 values = matrix_descriptor(tile, Rings::Values::kPanelBytes);
      const u32* const own = weights[which];
#pragma unroll
      for (int i = 0; i < A::kKeys / 4; i += 4) {
        warpgroup_mma<A::kOperands, A::kColumns, true>(rows.sums[which], own[i], own[i + 1], own[i + 2], own[i + 3],
                                                       values + i * 4 * kLineBytes / 16, true);
      }
    }
    wgmma_commit();
  }

  FC_DEVICE void finish_values(Rows& rows) {
    wgmma_wait<0>();
    pin_each(rows.sums);
    release(Rings::kHasPartners ? rings_.key_ring : rings_.value_ring, value_at_);
  }

  template <int Count, int N>
  static FC_DEVICE void pin_each(float (&sets)[Count][N]) {
#pragma unroll
    for (auto& set : sets) pin(set);
  }

  template <int Slots>
  static FC_DEVICE void release(RingBarriers<Slots>& ring, RingCursor<Slots>& at) {
    if (is_first_lane()) ring.mark_empty(at);
    at = at.next();
  }

  static FC_DEVICE bool is_first_lane() { return (thread_index() & 31) == 0; }
  FC_DEVICE int group() const { return Rings::kGroups > 1 ? digit<4>(warp_) : 0; }

  Rings& rings_ = Rings::shared();
  const Scores& scores_;
  const int warp_ = warp_uniform(digit<32>(thread_index()));
  typename Rings::Queries::Cursor query_at_;
  typename Rings::Keys::Cursor key_at_;
  typename Rings::Values::Cursor value_at_;
};

template <class L, class A, class Q, class K, class V, class P, class Scores, class Judge, class Stages>
FC_DEVICE void hopper_attention(const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& p,
                                const Scores& scores, const Judge& judge, Stages stages) {
  using Rings = AttentionRings<A, Q, K, V, P>;
  constexpr int kAttending = 128 * Rings::kGroups;
  // A lone warpgroup shares its SM with other blocks. More have the registers of a whole warpgroup of loaders.
  constexpr bool kMovesRegisters = Rings::kGroups > 1;
  if (thread_index() == 0) Rings::shared().init();
  sync_threads<kAttending + (kMovesRegisters ? 128 : 32)>();
  follow_previous_launch();
  if (const int thread = warp_uniform(thread_index()); thread >= kAttending) {
    if constexpr (kMovesRegisters) shrink_registers<A::kLoaderRegisters>();
    if (thread == kAttending) Rings::shared().feed(q, k, v, p, scores, judge);
  } else {
    if constexpr (kMovesRegisters) grow_registers<A::kRegisters>();
    AttendingGroup<L, A, Rings, Scores, Judge> group(scores);
    Items<A>::template for_each_own<A::kBlocks>([&](const Item& item) { group.attend(item, stages); });
  }
}

}  // namespace fc
