// The queries, keys and values on their way through shared memory, and the warp that sends for them: sm_90.
#pragma once

#include "fusechain/sources/attention/warp_rows.cuh"
#include "fusechain/sources/product/ring.cuh"

namespace fc {

// The coordinates of a head in a tensor map of rank 5, after those of the element and the row.
struct HeadCorner {
  int x, y, z;
};

// Tiles of a generated operand `F`, each in panels of one line for every row.
template <class F, int Rows, int Slots>
struct TileRing {
  static constexpr int kPanelElements = kLineBytes / 2;
  static constexpr int kPanels = ceil_div(F::kWidth, kPanelElements);
  static constexpr int kPanelBytes = Rows * kLineBytes;
  using Tiles = char[Slots][kPanels * kPanelBytes];
  using Cursor = RingCursor<Slots>;

  static FC_DEVICE void load(char* tile, const TensorMap& map, Barrier& full, int head, int first_row) {
    const HeadCorner corner = F::corner(head);
    full.arrive_expecting(kPanels * F::kBoxRows * kLineBytes);
#pragma unroll
    for (int panel = 0; panel < kPanels; ++panel) {
      const int at[] = {panel * kPanelElements, first_row, corner.x, corner.y, corner.z};
      F::kIsReadOnce ? load_box_once(tile + panel * kPanelBytes, map, full, at)
                     : load_box(tile + panel * kPanelBytes, map, full, at);
    }
  }

  // What a descriptor of a tile adds for the 32 bytes of its rows that one instruction takes.
  static FC_DEVICE int slice_offset(int slice) { return (slice / 4 * kPanelBytes + slice % 4 * 32) / 16; }
};

// Partners share the queries' barriers, and then values share those of the keys.
template <class A, class Q, class K, class V, class P>
struct AttentionRings {
  using Queries = TileRing<Q, A::kRows, A::kQueryStages>;
  using Partners = TileRing<P, A::kRows, A::kQueryStages>;
  using Keys = TileRing<K, A::kKeys, A::kStages>;
  using Values = TileRing<V, A::kKeys, A::kStages>;
  static constexpr int kGroups = A::kRows / 64;
  static constexpr bool kHasPartners = A::kProducts > 1;

  typename Queries::Tiles queries[A::kProducts];  // and partners
  typename Keys::Tiles keys;
  typename Values::Tiles values;
  RingBarriers<A::kQueryStages> query_ring;
  RingBarriers<A::kStages> key_ring;
  RingBarriers<A::kStages> value_ring;
  int notes[A::kStages];  // which keys a slot has, where the loader alone can tell

  static FC_DEVICE AttentionRings& shared() {
    static_assert(sizeof(AttentionRings) <= A::kLoopBytes);
    return *reinterpret_cast<AttentionRings*>(shared_memory());
  }

  FC_DEVICE void init() {
    query_ring.init(A::kProducts, 4 * kGroups);
    key_ring.init(A::kProducts, 4 * kGroups);
    value_ring.init(1, 4 * kGroups);
    publish_barriers();
  }

  static FC_DEVICE int note_of(const KeyTile& tile) { return tile.first_key | tile.is_masked << 1 | tile.is_last; }
  static FC_DEVICE KeyTile tile_of(int note) { return {note & ~3, (note & 2) != 0, (note & 1) != 0}; }

  // One warp walks the keys, and its first lane loads. Without partners, values follow their keys by a tile, as
  // they are used.
  template <class Scores, class Judge>
  FC_DEVICE void feed(const TensorMap& q, const TensorMap& k, const TensorMap& v, const TensorMap& p,
                      const Scores& scores, const Judge& judge) {
    const bool loads = (thread_index() & 31) == 0;
    typename Queries::Cursor query_at;
    typename Keys::Cursor key_at;
    typename Values::Cursor value_at;
    Items<A>::template for_each_own<A::kBlocks>([&](const Item& item) {
      const auto load_values = [&](int first_key) {
        if (kHasPartners) return;
        value_ring.wait_until_empty(value_at);
        Values::load(values[value_at.slot], v, value_ring.full[value_at.slot], item.head, first_key);
        value_at = value_at.next();
      };
      KeyWalk<A, Judge> walk(item, judge);
      KeyTile tile = {.first_key = -1};
#pragma unroll 1
      while (!tile.is_last) {
        const int earlier = tile.first_key;
        tile = walk.next();
        if (loads) {
          key_ring.wait_until_empty(key_at);
          if constexpr (!kSame<Judge, NoJudge>) notes[key_at.slot] = note_of(tile);
          Keys::load(keys[key_at.slot], k, key_ring.full[key_at.slot], item.head, tile.first_key);
          if (kHasPartners) Values::load(values[key_at.slot], v, key_ring.full[key_at.slot], item.head, tile.first_key);
          key_at = key_at.next();
          if (earlier >= 0) {
            load_values(earlier);
          } else {
            query_ring.wait_until_empty(query_at);
            Barrier& full = query_ring.full[query_at.slot];
            Queries::load(queries[0][query_at.slot], q, full, item.head, item.first_row);
            if constexpr (kHasPartners) Partners::load(queries[1][query_at.slot], p, full, item.head, item.first_row);
            query_at = query_at.next();
          }
          if (tile.is_last) load_values(tile.first_key);
        }
        sync_warp();
        if constexpr (requires { &Scores::prefetch; })
          scores.prefetch(Tile<typename Scores::Layout>({digit<A::kKeys>(tile.first_key), 0, item.head}));
      }
    });
  }
};

}  // namespace fc
