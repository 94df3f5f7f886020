// A reduction over some of a kernel's dimensions: states per thread, then merged, then read or left as partials.
#pragma once

#include "fusechain/core/coordinates.cuh"
#include "fusechain/stages/merge.cuh"

namespace fc {

// The defaults of a generated group. There is one result per point of `Kept`, over the group's region of `Reduced`.
template <Dims Kept, Dims Reduced>
struct Group : Region<Kept | Reduced> {
  static constexpr Dims kKept = Kept;
  static constexpr Dims kReduced = Reduced;
  static constexpr Scope kScope = Scope::block;
  static constexpr int kScratch = 0;
  // Whether a grid-wide merge shares the groups out among the blocks, which then pass the totals on.
  static constexpr bool kRelay = false;
};

template <class L, class Combiner, class G>
class Statistic {
  static constexpr int kSlots = L::template kSlots<G::kKept>;
  static constexpr int kBatch = L::template kSlots<G::kReduced>;
  static constexpr bool kIsCentred = requires(Combiner state) { state.is_empty(); };  // see Moments
  static constexpr bool kSharesCount = kIsCentred && !kHasBounds<L, G>;
  using Number = Field<Combiner>;
  using Merge = Merger<L, Combiner, G, kSlots>;

 public:
  template <Tier T, Dims Over>
  FC_DEVICE void add(const Chunk<L, T>& chunk, const Fragment<L, Over, Number>& fragment) {
    Number values[kSlots][kBatch];
    bool valid[kSlots][kBatch];
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        values[kept][i] = fragment.template at<G::kOver>(slot(kept, i));
        valid[kept][i] = is_member(chunk.first, slot(kept, i));
      }
    }
    // One branch for all slots leaves their sums free to interleave.
    if constexpr (kIsCentred) {
      if (!kSharesCount || states_[0].is_empty()) {
#pragma unroll
        for (int kept = 0; kept < kSlots; ++kept) states_[kept].centre(values[kept], valid[kept]);
      }
    }
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
      states_[kept].add(values[kept], valid[kept]);
      // Told that the counts are equal, the compiler keeps one, and works out only once what depends on it.
      if constexpr (kSharesCount) states_[kept].take_count(states_[0]);
    }
  }

  // Takes in the states that an earlier launch left, given field by field.
  template <Tier T, Dims... Over>
  FC_DEVICE void add_partials(const Chunk<L, T>& chunk, const Fragment<L, Over, Number>&... fields) {
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (!is_member(chunk.first, slot(kept, i))) continue;
        states_[kept].merge({{fields.template at<G::kOver>(slot(kept, i))...}});
      }
    }
  }

  static FC_DEVICE void prefetch(const Tile<L>& tile, const Mail* mailboxes) { Merge::prefetch(tile, mailboxes); }

  FC_DEVICE void merge(Tile<L>& tile) {
    Merge::post(tile, states_, nullptr);
    Merge::collect(tile, states_, nullptr);
  }
  // The same across the grid, in halves, since a block has something to do while the others catch up.
  FC_DEVICE void post(const Tile<L>& tile, Mail* mailboxes) { Merge::post(tile, states_, mailboxes); }
  FC_DEVICE void collect(Tile<L>& tile, Mail* mailboxes) { Merge::collect(tile, states_, mailboxes); }

  template <Number (Combiner::*Result)() const>
  FC_DEVICE auto get() const {
    Fragment<L, G::kKept, Number> result;
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) result.value[kept] = (states_[kept].*Result)();
    return result;
  }

  // Leaves this block's states for the next launch. `A` places block 0's first field, and gives the two strides.
  template <class A>
  FC_DEVICE void store_partials(const Tile<L>& tile, Number* data) const {
    if ((thread_index() & L::template kThreadBits<G::kReduced>) != 0) return;
    if (!L::template leads<L::kAll & ~G::kOver>(tile.first)) return;
    data += L::template number_of<G::kReduced>(tile.block) * A::kPartStride;
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
      if (!Runs<L, A>::has(tile.first, kept, 0)) continue;
#pragma unroll
      for (int f = 0; f < kFields<Combiner>; ++f) {
        data[Runs<L, A>::offset(tile.first, kept) + f * A::kFieldStride] = states_[kept].state[f];
      }
    }
  }

 private:
  static FC_DEVICE int slot(int kept, int reduced) {
    return L::template project<G::kKept, G::kOver>(kept) + L::template project<G::kReduced, G::kOver>(reduced);
  }
  static FC_DEVICE bool is_member(const typename L::Point& first, int slot) {
    return is_in<L, G, G::kReduced>(first, slot);
  }

  Combiner states_[kSlots];
};

}  // namespace fc
