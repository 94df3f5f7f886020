// Merging the states of a group across lanes, warps and blocks, always in the same order.
#pragma once

#include "fusechain/combiners.cuh"
#include "fusechain/primitives/cluster.cuh"
#include "fusechain/tile.cuh"

namespace fc {

// How far a merge reaches. Within a block, the layout says which lanes and warps take part.
enum class Scope { block, cluster, grid };

// A product's loader warps take no part in the stages, so these have a barrier of their own.
template <class L>
FC_DEVICE void sync_stages() {
  sync_threads<L::kThreads, 1>();
}

constexpr int count_bits(u32 bits) { return bits == 0 ? 0 : static_cast<int>(bits & 1) + count_bits(bits >> 1); }

// The bits of `value` that `Mask` selects, moved together.
template <u32 Mask>
FC_DEVICE int select_bits(int value) {
  if constexpr (Mask == 0) {
    return 0;
  } else {
    constexpr u32 kLowest = Mask & -Mask;
    constexpr u32 kRun = Mask & ~(Mask + kLowest);
    return (value & kRun) / kLowest | select_bits<Mask & ~kRun>(value) << count_bits(kRun);
  }
}

// Afterwards, lanes that differ only in `Lanes` all hold the merged state, each with its own rounding.
template <u32 Lanes, class Combiner>
FC_DEVICE void merge_lanes(Combiner& own) {
#pragma unroll
  for (int bit = 1; bit < 32; bit *= 2) {
    if ((Lanes & bit) == 0) continue;
    Combiner other;
#pragma unroll
    for (int f = 0; f < kFields<Combiner>; ++f) other.state[f] = shuffle_xor(own.state[f], bit);
    own.merge(other);
  }
}

// A state on its way to other blocks. Mailboxes start zeroed and a posted word is never zero, so the data is its own
// flag, and an exchange takes one trip through L2.
struct Mail : Words<16> {
  template <class Combiner>
  static FC_DEVICE Mail of(const Combiner& combiner) {
    Mail mail{};
#pragma unroll
    for (int f = 0; f < kFields<Combiner>; ++f) {
      const u32 inverted = ~to_bits(combiner.state[f]);
      mail.word[f] = inverted == 0 ? 1 : inverted;  // turns one NaN into another
    }
    return mail;
  }

  template <class Combiner>
  FC_DEVICE bool read(Combiner& combiner) const {
    bool arrived = true;
#pragma unroll
    for (int f = 0; f < kFields<Combiner>; ++f) {
      arrived &= word[f] != 0;
      combiner.state[f] = from_bits(~word[f]);
    }
    return arrived;
  }
};

// Merges `Slots` states per thread over the dimensions `G::kReduced`. Past the warp, threads regroup into teams of
// neighbouring lanes, one team per group, so that no state is merged more than once per block.
template <class L, class Combiner, class G, int Slots>
class Merger {
  static constexpr u32 kReducedBits = L::template kThreadBits<G::kReduced>;
  static constexpr u32 kKeptBits = (L::kThreads - 1) & ~kReducedBits;
  static constexpr int kWarps = 1 << count_bits(kReducedBits >> 5);
  static constexpr int kBlocks = G::kScope == Scope::block ? 1 : L::template kBlocks<L::Shape::kAcross>;
  static constexpr int kGroups = Slots << count_bits(kKeptBits);

  static constexpr int team_size() {
    int size = 1;
    while (size < 32 && (size < kWarps || size < kBlocks) && 2 * size * kGroups <= L::kThreads) size *= 2;
    return size;
  }
  static constexpr int kTeam = team_size();

  // The planner reserves this much shared memory at G::kScratch.
  struct Scratch {
    Combiner of_warp[kWarps][kGroups];
    Combiner merged[kGroups];
    Combiner of_block[G::kScope == Scope::cluster ? kBlocks : 1][kGroups];  // reserved for clusters only
  };

 public:
  static FC_DEVICE void merge(Tile<L>& tile, Combiner (&states)[Slots], Mail* mailboxes) {
#pragma unroll
    for (Combiner& state : states) merge_lanes<kReducedBits & 31>(state);
    if constexpr (kWarps > 1 || kBlocks > 1) {
      Scratch& scratch = *reinterpret_cast<Scratch*>(shared_memory() + G::kScratch);
      const int thread = thread_index();
      const auto group_of = [&](int slot) { return (slot << count_bits(kKeptBits)) + select_bits<kKeptBits>(thread); };
      if ((thread & kReducedBits & 31) == 0) {
#pragma unroll
        for (int s = 0; s < Slots; ++s)
          scratch.of_warp[select_bits<kReducedBits & ~31U>(thread)][group_of(s)] = states[s];
      }
      sync_stages<L>();
      if constexpr (G::kScope == Scope::cluster) {
        merge_cluster(tile, scratch);
      } else if constexpr (G::kScope == Scope::grid) {
        merge_grid(tile, scratch, mailboxes);
      } else {
        for_each_team(
            [&](int group, Member member) { finish(scratch, group, member, gather(scratch.of_warp, group, member)); });
      }
      sync_stages<L>();
#pragma unroll
      for (int s = 0; s < Slots; ++s) states[s] = scratch.merged[group_of(s)];
    }
  }

 private:
  struct Member {
    int rank;
    bool active;
  };

  // Whole warps call `body`, since it shuffles. Lanes beyond the last team follow group 0 and write nothing.
  template <class Body>
  static FC_DEVICE void for_each_team(Body body) {
    constexpr int kLanes = ceil_div(kGroups * kTeam, 32) * 32;
#pragma unroll 1
    for (int lane = thread_index(); lane < kLanes; lane += L::kThreads) {
      const bool active = kLanes == kGroups * kTeam || lane < kGroups * kTeam;
      body(active ? digit<kTeam>(lane) : 0, Member{digit<1, kTeam>(lane), active});
    }
  }

  template <int Parts>
  static FC_DEVICE Combiner gather(const Combiner (&parts)[Parts][kGroups], int group, Member member) {
    Combiner total;
    if (Parts >= kTeam || member.rank < Parts) total = parts[member.rank][group];
#pragma unroll
    for (int first = kTeam; first < Parts; first += kTeam) {
      if (Parts % kTeam == 0 || first + member.rank < Parts) total.merge(parts[first + member.rank][group]);
    }
    merge_lanes<kTeam - 1>(total);
    return total;
  }

  static FC_DEVICE void finish(Scratch& scratch, int group, Member member, const Combiner& total) {
    if (member.active && member.rank == 0) scratch.merged[group] = total;
  }

  static FC_DEVICE void merge_cluster(Tile<L>& tile, Scratch& scratch) {
    if (!tile.peers_started) cluster_wait();
    tile.peers_started = true;
    const int own_rank = L::template number_of<L::Shape::kAcross>(tile.block);
    for_each_team([&](int group, Member member) {
      const Combiner total = gather(scratch.of_warp, group, member);
      for (int peer = member.rank; member.active && peer < kBlocks; peer += kTeam) {
#pragma unroll
        for (int f = 0; f < kFields<Combiner>; ++f) {
          store_to_peer(&scratch.of_block[own_rank][group].state[f], peer, total.state[f]);
        }
      }
    });
    cluster_arrive();
    cluster_wait();
    for_each_team(
        [&](int group, Member member) { finish(scratch, group, member, gather(scratch.of_block, group, member)); });
  }

  static FC_DEVICE void merge_grid(const Tile<L>& tile, Scratch& scratch, Mail* mailboxes) {
    constexpr Dims kAcross = L::Shape::kAcross;
    Mail* const mail = mailboxes + i64{L::template number_of<L::kAll & ~kAcross>(tile.block)} * (kBlocks * kGroups);
    for_each_team([&](int group, Member member) {
      const Combiner total = gather(scratch.of_warp, group, member);
      if (!member.active || member.rank != 0) return;
      post_words(mail + L::template number_of<kAcross>(tile.block) * kGroups + group, Mail::of(total));
    });
    for_each_team([&](int group, Member member) { finish(scratch, group, member, collect(mail + group, member)); });
  }

  // Polls several mailboxes at a time, since each poll is a round trip.
  static FC_DEVICE Combiner collect(const Mail* mail, Member member) {
    constexpr int kEach = ceil_div(kBlocks, kTeam);
    constexpr int kBatch = ceil_div(kEach, ceil_div(kEach, 8));
    Combiner total;
#pragma unroll 1
    for (int first = member.rank; first < kBlocks; first += kBatch * kTeam) {
      Combiner parts[kBatch];
      for (bool arrived = false; !arrived;) {
        Mail polled[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int block = first + i * kTeam;
          polled[i] = block < kBlocks ? Mail{poll_words(mail + block * kGroups)} : Mail::of(Combiner{});
        }
        arrived = true;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) arrived &= polled[i].read(parts[i]);
      }
#pragma unroll
      for (const Combiner& part : parts) total.merge(part);
    }
    merge_lanes<kTeam - 1>(total);
    return total;
  }
};

}  // namespace fc
