// A warp's 16 rows of an item: all that happens to them between the products, and after the last.
#pragma once

#include "fusechain/sources/attention/key_walk.cuh"
#include "fusechain/sources/attention/softmax.cuh"
#include "fusechain/sources/product/accumulators.cuh"
#include "fusechain/stages/statistic.cuh"
#include "fusechain/stages/turned_store.cuh"

namespace fc {

// What a generated formula or the stages see of a warp's accumulators. The dimensions are column, row and head.
template <class L>
struct HeldTile : Tile<L> {
  static constexpr int kCount = L::template kSlots<L::kAll>;

  FC_DEVICE auto product(const Tile<L>& /*chunk*/, int which = 0) const {
    Fragment<L, L::kAll> fragment;
#pragma unroll
    for (int slot = 0; slot < kCount; ++slot) fragment.value[slot] = held[which][accumulator_of<kCount>(slot)];
    return fragment;
  }

  const float (*held)[kCount];
};

// Brings what a formula loads for each key of a tile into L1.
template <class A, class L>
FC_DEVICE void prefetch_near(const Tile<L>& tile, typename A::Data data) {
  using R = Runs<L, A>;
#pragma unroll
  for (int r = 0; r < R::kCount; ++r) {
    if (R::has_all(tile.first, r)) prefetch_to_l1(R::address(tile.first, data, r));
  }
}

// The weights of two sets of sums.
template <class First, class Second>
struct Both {
  First first;
  Second second;
};
template <class First, class Second>
Both(First, Second) -> Both<First, Second>;

template <class L, class A>
struct AttendedTile : HeldTile<L> {
  FC_DEVICE Fragment<L, 0b110> peak() const { return {softmax.peak(0), softmax.peak(1)}; }
  FC_DEVICE Fragment<L, 0b110> exp_sum() const { return {softmax.exp_sum(0), softmax.exp_sum(1)}; }

  const RunningSoftmax<A>& softmax;
};

// `Scores` is generated. It has `logit(tile)`, and may have `clear_logit` and `weight`. Without a softmax, the logits
// are the weights.
template <class L, class A, class Scores>
class WarpRows {
 public:
  using Products = float[A::kProducts][A::kKeys / 2];

  FC_DEVICE WarpRows(const Item& item, int warp, const Scores& scores)
      : head_(item.head), strip_(digit<kWarpRows>(item.first_row) + warp), scores_(scores) {}

  FC_DEVICE bool exist() const { return strip_ * kWarpRows < A::rows(); }

  // Turns the products of queries and keys into the weights of the values.
  FC_DEVICE void weigh(Products& x, const KeyTile& keys) {
    const HeldTile<S> tile = {Tile<S>({digit<A::kKeys>(keys.first_key), strip_, head_}), x};
    if constexpr (requires { &Scores::clear_logit; }) {
      if (keys.is_masked)
        replace(x, scores_.logit(tile));
      else
        replace(x, scores_.clear_logit(tile));
    } else {
      replace(x, scores_.logit(tile));
    }
    if (A::kKeysAreRagged && keys.first_key + A::kKeys > A::keys()) {
      const int left = A::keys() - tile.first[0];
#pragma unroll
      for (int i = 0; i < A::kSums * kCount; ++i) {
        float& each = x[i / kCount][i % kCount];
        each = i % kCount / 4 * 8 + i % 2 < left ? each : A::kHasSoftmax ? -infinity() : 0.0f;
      }
    }
    if constexpr (A::kHasSoftmax) softmax_.take(x[0]);
    if constexpr (requires { &Scores::weight; }) {
      replace(x, scores_.weight(tile));
      // Past the end, a factor need not be finite.
#pragma unroll
      for (int i = 0; A::kKeysAreRagged && i < kCount; ++i)
        x[0][i] = tile.first[0] + i / 4 * 8 + i % 2 < A::keys() ? x[0][i] : 0.0f;
    }
  }

  FC_DEVICE void rescale() {
    if constexpr (A::kHasSoftmax) softmax_.rescale(sums[0]);
  }

  template <class Stages>
  FC_DEVICE void finish(Stages& stages) const {
    AttendedTile<L, A> tile = {{Tile<L>({0, strip_, head_}), sums}, softmax_};
    if (exist()) stages(tile);
  }

  float sums[A::kSums][A::kColumns / 2] = {};

 private:
  using S = typename Scores::Layout;
  static constexpr int kCount = A::kKeys / 2;

  template <Dims Over>
  static FC_DEVICE void replace(Products& x, const Fragment<S, Over>& fragment, int which = 0) {
#pragma unroll
    for (int slot = 0; slot < kCount; ++slot)
      x[which][accumulator_of<kCount>(slot)] = fragment.template at<S::kAll>(slot);
  }
  template <class First, class Second>
  static FC_DEVICE void replace(Products& x, const Both<First, Second>& weights) {
    replace(x, weights.first);
    replace(x, weights.second, 1);
  }

  int head_;
  int strip_;
  const Scores& scores_;
  RunningSoftmax<A> softmax_;
};

}  // namespace fc
