// A scan along one dimension, in one pass and a fixed order. Each step finds the prefixes within its chunk, level by
// level, and carries its total on to the next.
#pragma once

#include "fusechain/stages/statistic.cuh"

namespace fc {

template <class L, class Combiner, class G>
class Scan {
  using Number = Field<Combiner>;
  static constexpr int kDim = count_bits(G::kReduced - 1);
  static constexpr int kVector = L::template kTiling<kDim>.vector;
  static constexpr int kRepeats = L::template kTiling<kDim>.repeats;
  static constexpr int kThreads = L::template kTiling<kDim>.threads;
  static constexpr int kBlocks = L::template kTiling<kDim>.blocks;
  static constexpr int kSteps = L::template kTiling<kDim>.steps;
  static constexpr int kSlots = L::template kSlots<G::kKept>;

  // The bits of the thread index: those between a thread's repeats, those beyond them, and those of other groups.
  static constexpr u32 kInnerBits = (L::template kTiling<kDim>.lanes - 1) * L::template kThreadStride<kDim>;
  static constexpr u32 kOuterBits = L::template kThreadBits<G::kReduced> & ~kInnerBits;
  static constexpr u32 kKeptBits = (L::kThreads - 1) & ~(kInnerBits | kOuterBits);
  static constexpr int kWarps = 1 << count_bits(kOuterBits >> 5);
  static constexpr int kGroups = kSlots << count_bits(kKeptBits);

 public:
  FC_DEVICE explicit Scan(const Tile<L>& tile, Mail* mailboxes = nullptr) : part_(tile.block[kDim]) {
    if constexpr (kBlocks > 1)
      mail_ = mailboxes + i64{L::template number_of<L::kAll & ~G::kReduced>(tile.block)} * kSteps * kBlocks * kGroups;
  }

  // All the block's threads call this for each step in turn. A later stage may start again.
  template <Number (Combiner::*Result)() const, Tier T, Dims Over>
  FC_DEVICE auto next(const Chunk<L, T>& chunk, const Fragment<L, Over, Number>& fragment) {
    Combiner prefixes[kSlots][kRepeats][kVector];  // within the thread's vector
    Combiner starts[kSlots][kRepeats];             // of that vector, among the inner lanes' repeats
    Combiner totals[kSlots];
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
#pragma unroll
      for (int r = 0; r < kRepeats; ++r) {
        Combiner so_far;
#pragma unroll
        for (int v = 0; v < kVector; ++v) {
          const int at = slot(kept, r * kVector + v);
          so_far.template add<1>({fragment.template at<G::kOver>(at)}, {is_in<L, G, G::kReduced>(chunk.first, at)});
          prefixes[kept][r][v] = so_far;
        }
        starts[kept][r] = totals[kept];
        over_lanes<kInnerBits>(starts[kept][r], so_far);
        totals[kept].merge(so_far);
      }
    }

    Combiner before[kSlots];
    over_outer_threads(before, totals);
    if constexpr (kBlocks > 1) over_blocks(chunk.step, before, totals);

    Fragment<L, G::kOver, Number> result;
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
      if constexpr (kSteps > 1) {
        if (chunk.step == 0) carried_[kept] = {};
        before[kept].merge(carried_[kept]);
        carried_[kept].merge(totals[kept]);
      }
#pragma unroll
      for (int r = 0; r < kRepeats; ++r) {
        starts[kept][r].merge(before[kept]);
#pragma unroll
        for (int v = 0; v < kVector; ++v) {
          prefixes[kept][r][v].merge(starts[kept][r]);
          result.value[slot(kept, r * kVector + v)] = (prefixes[kept][r][v].*Result)();
        }
      }
    }
    return result;
  }

 private:
  static FC_DEVICE int slot(int kept, int position) {
    return L::template project<G::kKept, G::kOver>(kept) + L::template project<G::kReduced, G::kOver>(position);
  }
  static FC_DEVICE int group_of(int kept) {
    return (kept << count_bits(kKeptBits)) + select_bits<kKeptBits>(thread_index());
  }

  // Each level takes the totals of its members. It merges those of the earlier members into `before`, and leaves every
  // member the total of all.
  template <u32 Bits>
  static FC_DEVICE void over_lanes(Combiner& before, Combiner& total) {
    if constexpr (Bits != 0) {
      constexpr u32 kBit = Bits & -Bits;
      const Combiner other = from_lane(total, kBit);
      if ((thread_index() & kBit) != 0) before.merge(other);
      total.merge(other);
      over_lanes<Bits - kBit>(before, total);
    }
  }

  template <int Count>
  static FC_DEVICE void over_outer_threads(Combiner (&before)[Count], Combiner (&totals)[Count]) {
#pragma unroll
    for (int s = 0; s < Count; ++s) over_lanes<kOuterBits & 31>(before[s], totals[s]);
    if constexpr (kWarps > 1) {
      // The planner reserves this for twice the slots.
      auto& of_warp = *reinterpret_cast<Combiner(*)[kWarps][2 * kGroups]>(shared_memory() + G::kScratch);
      const int own = select_bits<kOuterBits & ~31U>(thread_index());
      sync_stages<L>();
#pragma unroll
      for (int s = 0; s < Count; ++s) {
        if ((thread_index() & 31 & ~kKeptBits) == 0) of_warp[own][group_of(s)] = totals[s];
      }
      sync_stages<L>();
#pragma unroll
      for (int s = 0; s < Count; ++s) {
        totals[s] = {};
#pragma unroll
        for (int warp = 0; warp < kWarps; ++warp) {
          if (warp == own) before[s].merge(totals[s]);
          totals[s].merge(of_warp[warp][group_of(s)]);
        }
      }
    }
  }

  // The blocks take neighbouring chunks. A group's threads share out the reading of their mailboxes.
  FC_DEVICE void over_blocks(int step, Combiner (&before)[kSlots], Combiner (&totals)[kSlots]) const {
    Mail* const mail = mail_ + i64{step} * kBlocks * kGroups;
    const int rank = select_bits<kInnerBits | kOuterBits>(thread_index());
    Combiner sums[2 * kSlots];  // of all blocks, then of the earlier ones
    Combiner unused[2 * kSlots];
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
      if (rank == 0) post_words(mail + part_ * kGroups + group_of(kept), Mail::of(totals[kept]));
    }
#pragma unroll 1
    for (int part = rank; part < kBlocks; part += kThreads) {
      Combiner posted[kSlots];
      for (bool arrived = false; !arrived;) {
        arrived = true;
#pragma unroll
        for (int kept = 0; kept < kSlots; ++kept)
          arrived &= Mail{poll_words(mail + part * kGroups + group_of(kept))}.read(posted[kept]);
      }
#pragma unroll
      for (int kept = 0; kept < kSlots; ++kept) {
        sums[kept].merge(posted[kept]);
        if (part < part_) sums[kSlots + kept].merge(posted[kept]);
      }
    }
#pragma unroll
    for (int s = 0; s < 2 * kSlots; ++s) over_lanes<kInnerBits>(unused[s], sums[s]);
    over_outer_threads(unused, sums);
#pragma unroll
    for (int kept = 0; kept < kSlots; ++kept) {
      totals[kept] = sums[kept];
      before[kept].merge(sums[kSlots + kept]);
    }
  }

  const int part_;
  Mail* mail_ = nullptr;
  Combiner carried_[kSlots];
};

template <class A, class L, Tier T>
FC_DEVICE void prefetch_next_step(const Chunk<L, T>& chunk, typename A::Data data) {
  if (chunk.step + 1 < L::kSteps) prefetch_steps<A, L>(chunk.first, data, 1, 2);
}

}  // namespace fc
