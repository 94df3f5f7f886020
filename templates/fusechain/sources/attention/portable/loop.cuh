// The main loop of attention for sm_80 and later, and for float32. A block takes one item. The values of a tile arrive
// while it multiplies the keys, and the next keys while it multiplies the values.
#pragma once

#include "fusechain/sources/attention/portable/products.cuh"

namespace fc {

template <class L, class A, class Q, class K, class V, class P, class Scores, class Judge, class Stages>
FC_DEVICE void portable_attention(const typename Q::Element* q, const typename K::Element* k,
                                  const typename V::Element* v, const typename P::Element* p, const Scores& scores,
                                  const Judge& judge, Stages stages) {
  using Products = decltype(products_of<A>());
  using Rows = WarpRows<L, A, Scores>;
  constexpr int kThreads = A::kRows / kWarpRows * 32;
  struct Tiles {
    PaddedTile<Q, A::kRows> queries;
    PaddedTile<K, A::kKeys> keys;
    PaddedTile<V, A::kKeys> values;
    PaddedTile<P, A::kRows> partners;  // has no memory unless it is used
  };
  static_assert(sizeof(Tiles) - (A::kProducts > 1 ? 0 : sizeof(Tiles::partners)) <= A::kLoopBytes);
  Tiles& tiles = *reinterpret_cast<Tiles*>(shared_memory());
  const auto await_copies = [] {
    commit_copies();
    wait_copies<0>();
    sync_threads<kThreads>();
  };

  follow_previous_launch();
  const Item item = Items<A>::locate(block_index());
  const int warp = warp_uniform(digit<32>(thread_index()));
  Rows rows(item, warp, scores);
  tiles.queries.template load<kThreads>(q, item.head, item.first_row);
  if constexpr (A::kProducts > 1) tiles.partners.template load<kThreads>(p, item.head, item.first_row);
  KeyWalk<A, Judge> walk(item, judge);
  KeyTile tile = walk.next();
  tiles.keys.template load<kThreads>(k, item.head, tile.first_key);
#pragma unroll 1
  while (true) {
    await_copies();
    tiles.values.template load<kThreads>(v, item.head, tile.first_key);
    typename Rows::Products products = {};
    if (rows.exist()) Products::score(products[0], tiles.queries, warp * kWarpRows, tiles.keys);
    if constexpr (A::kProducts > 1) {
      await_copies();
      if (rows.exist()) Products::score(products[1], tiles.partners, warp * kWarpRows, tiles.values);
    }
    if (rows.exist()) {
      rows.weigh(products, tile);
      rows.rescale();
      if constexpr (A::kProducts > 1) Products::add_values(rows.sums[A::kSums - 1], products[A::kSums - 1], tiles.keys);
    }
    const bool is_last = tile.is_last;
    if (!is_last) tile = walk.next();

    await_copies();
    if (!is_last) tiles.keys.template load<kThreads>(k, item.head, tile.first_key);
    if (!sums_keys<A>(0) && rows.exist()) Products::add_values(rows.sums[0], products[0], tiles.values);
    if (is_last) break;
  }
  rows.finish(stages);
}

}  // namespace fc
