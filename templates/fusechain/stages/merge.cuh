// Merging the states of a group across lanes, warps and blocks, always in the same order.
#pragma once

#include "fusechain/core/tile.cuh"
#include "fusechain/primitives/cluster.cuh"
#include "fusechain/stages/combiners.cuh"

namespace fc {

// How far a merge reaches. Within a block, the layout says which lanes and warps take part.
enum class Scope { block, cluster, grid };

// A product's loader warps take no part in the stages, so each crew has a barrier of its own.
template <class L>
FC_DEVICE void sync_stages() {
  if constexpr (L::Shape::kCrews > 1) {
    if (L::crew() == 1) return sync_threads<L::kThreads, 2>();
  }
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

template <class Int>
FC_DEVICE Int shuffle_xor(Int value, int lane_mask) {
  Packed<Int, 1> words = pack<Int, 1>({value});
#pragma unroll
  for (u32& word : words.word) word = to_bits(shuffle_xor(from_bits(word), lane_mask));
  return element<Int>(words, 0);
}

template <class Int>
FC_DEVICE void store_to_peer(Int* shared, int rank, Int value) {
  const Packed<Int, 1> words = pack<Int, 1>({value});
#pragma unroll
  for (u32 w = 0; w < sizeof(Int) / 4; ++w)
    store_to_peer(reinterpret_cast<float*>(shared) + w, rank, from_bits(words.word[w]));
}

template <class Combiner>
FC_DEVICE Combiner from_lane(const Combiner& own, int lane_mask) {
  Combiner other;
#pragma unroll
  for (int f = 0; f < kFields<Combiner>; ++f) other.state[f] = shuffle_xor(own.state[f], lane_mask);
  return other;
}

// Afterwards, each run of `size` lanes all hold their merged state, each with its own rounding.
template <class Combiner>
FC_DEVICE void merge_team(Combiner& own, int size) {
#pragma unroll 1
  for (int bit = 1; bit < size; bit *= 2) own.merge(from_lane(own, bit));
}

// Merges each of `Count` states over the lanes that differ in `Bits`. While a lane has an even number of states, it
// keeps one half and hands the other to its partner, so the shuffles add up to little more than one per state.
template <u32 Bits, int Count>
struct LaneMerge {
  static constexpr u32 kBit = Bits & -Bits;
  static constexpr bool kHalves = Count % 2 == 0;
  static constexpr int kLeft = kHalves ? Count / 2 : Count;
  using Rest = LaneMerge<Bits - kBit, kLeft>;

  // Afterwards a lane's first `kHeld` states are the totals of those from `first_held(lane)` on. Lanes that differ in
  // `kHalvingBits` hold different ones.
  static constexpr int kHeld = Rest::kHeld;
  static constexpr u32 kHalvingBits = (kHalves ? kBit : 0) | Rest::kHalvingBits;
  static FC_DEVICE int first_held(int lane) {
    return (kHalves && (lane & kBit) != 0 ? kLeft : 0) + Rest::first_held(lane);
  }
  static FC_DEVICE int holder(int state) { return (state >= kLeft ? kBit : 0) | Rest::holder(state % kLeft); }

  template <class Combiner>
  static FC_DEVICE void merge(Combiner* states) {
    const bool keeps_upper = kHalves && (thread_index() & kBit) != 0;
#pragma unroll
    for (int s = 0; s < kLeft; ++s) {
      Combiner other;
#pragma unroll
      for (int f = 0; f < kFields<Combiner>; ++f) {
        const auto lower = states[s].state[f];
        const auto upper = states[s + Count - kLeft].state[f];
        states[s].state[f] = keeps_upper ? upper : lower;
        other.state[f] = shuffle_xor(keeps_upper ? lower : upper, kBit);
      }
      states[s].merge(other);
    }
    Rest::merge(states);
  }

  // Gives every lane all the totals.
  template <class Combiner>
  static FC_DEVICE void share(Combiner* states) {
#pragma unroll
    for (int s = Count - 1; s >= 0; --s) {
      states[s] = from_lane(states[s % kHeld], (thread_index() & kHalvingBits) ^ holder(s));
    }
  }
};

template <int Count>
struct LaneMerge<0, Count> {
  static constexpr int kHeld = Count;
  static constexpr u32 kHalvingBits = 0;
  static FC_DEVICE int first_held(int /*lane*/) { return 0; }
  static FC_DEVICE int holder(int /*state*/) { return 0; }
  static FC_DEVICE void merge(void* /*states*/) {}
};

// A state on its way to other blocks. Mailboxes start zeroed and a posted word is never zero, so the data is its own
// flag, and an exchange takes one trip through L2.
struct Mail : Words<16> {
  // An integer has no value to spare, so it takes three words, each with this bit.
  static constexpr u32 kPosted = 1U << 31;

  template <class Combiner>
  static FC_DEVICE Mail of(const Combiner& combiner) {
    Mail mail{};
    if constexpr (kIsInteger<Field<Combiner>>) {
#pragma unroll
      for (int w = 0; w < 3; ++w) mail.word[w] = static_cast<u32>(i64{combiner.state[0]} >> 31 * w) | kPosted;
    } else {
#pragma unroll
      for (int f = 0; f < kFields<Combiner>; ++f) {
        const u32 inverted = ~to_bits(combiner.state[f]);
        mail.word[f] = inverted == 0 ? 1 : inverted;  // turns one NaN into another
      }
    }
    return mail;
  }

  template <class Combiner>
  FC_DEVICE bool read(Combiner& combiner) const {
    if constexpr (kIsInteger<Field<Combiner>>) {
      combiner.state[0] =
          static_cast<Field<Combiner>>(u64{word[2]} << 62 | u64{word[1] & ~kPosted} << 31 | (word[0] & ~kPosted));
      return (word[0] & word[1] & word[2] & kPosted) != 0;
    } else {
      bool arrived = true;
#pragma unroll
      for (int f = 0; f < kFields<Combiner>; ++f) {
        arrived &= word[f] != 0;
        combiner.state[f] = from_bits(~word[f]);
      }
      return arrived;
    }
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
  static constexpr bool kLeavesWarp = kWarps > 1 || G::kScope != Scope::block;
  using Lanes = LaneMerge<kReducedBits & 31, Slots>;

  static constexpr int team_size(int groups) {
    int size = 1;
    while (size < 32 && (size < kWarps || size < kBlocks) && 2 * size * groups <= L::kThreads) size *= 2;
    return size;
  }
  static constexpr int kTeam = team_size(kGroups);

  // The planner reserves this much shared memory at G::kScratch.
  struct Scratch {
    Combiner of_warp[kWarps][kGroups];
    Combiner merged[kGroups];
    Combiner of_block[G::kScope == Scope::cluster ? kBlocks : 1][kGroups];  // reserved for clusters only
  };

 public:
  // The first half of a merge, which waits for no other block.
  static FC_DEVICE void post(const Tile<L>& tile, Combiner (&states)[Slots], Mail* mailboxes) {
    Lanes::merge(states);
    if constexpr (kLeavesWarp) {
      const int thread = thread_index();
      if ((thread & kReducedBits & 31 & ~Lanes::kHalvingBits) == 0) {
        Combiner* const of_warp = scratch().of_warp[select_bits<kReducedBits & ~31U>(thread)];
#pragma unroll
        for (int s = 0; s < Lanes::kHeld; ++s) of_warp[group_of(Lanes::first_held(thread) + s)] = states[s];
      }
      sync_stages<L>();
    }
    if constexpr (G::kScope == Scope::grid) {
      Mail* const own = mailboxes + first_mailbox(tile) + part_of(tile) * kGroups;
      for_each_team([&](int group, Member member) {
        const Combiner total = gather(scratch().of_warp, group, member);
        if (member.active && member.rank == 0) post_words(own + group, Mail::of(total));
      });
    }
  }

  // The second half, which leaves every thread the totals.
  static FC_DEVICE void collect(Tile<L>& tile, Combiner (&states)[Slots], Mail* mailboxes) {
    if constexpr (kLeavesWarp) {
      if constexpr (G::kScope == Scope::cluster) {
        merge_cluster(tile);
      } else if constexpr (G::kRelay) {
        relay(mailboxes + first_mailbox(tile), part_of(tile));
      } else {
        for_each_team([&](int group, Member member) {
          if constexpr (G::kScope == Scope::grid) {
            finish(group, member, poll<kTeam, kBlocks>(mailboxes + first_mailbox(tile) + group, member));
          } else {
            finish(group, member, gather(scratch().of_warp, group, member));
          }
        });
      }
      sync_stages<L>();
#pragma unroll
      for (int s = 0; s < Slots; ++s) states[s] = scratch().merged[group_of(s)];
    } else if constexpr (Lanes::kHeld < Slots) {
      Lanes::share(states);
    }
  }

  // Starts this block's mailboxes on their way to L2, so that no exchange waits for device memory.
  static FC_DEVICE void prefetch(const Tile<L>& tile, const Mail* mailboxes) {
    const Mail* const mail = mailboxes + first_mailbox(tile);
#pragma unroll 1
    for (int group = 2 * L::thread(); group < kGroups; group += 2 * L::kThreads) {
      prefetch_to_l2(mail + part_of(tile) * kGroups + group);
      if (G::kRelay && part_of(tile) == 0) prefetch_to_l2(mail + kBlocks * kGroups + group);
    }
  }

 private:
  struct Member {
    int rank;
    bool active;
  };

  static FC_DEVICE Scratch& scratch() { return *reinterpret_cast<Scratch*>(crew_memory<L>() + G::kScratch); }
  static FC_DEVICE int group_of(int slot) {
    return (slot << count_bits(kKeptBits)) + select_bits<kKeptBits>(thread_index());
  }
  static FC_DEVICE int part_of(const Tile<L>& tile) { return L::template number_of<L::Shape::kAcross>(tile.block); }
  // There is one row of mailboxes for each block that takes part, and one for relayed totals.
  static FC_DEVICE i64 first_mailbox(const Tile<L>& tile) {
    return i64{L::template number_of<L::kAll & ~L::Shape::kAcross>(tile.block)} * ((kBlocks + 1) * kGroups);
  }

  // Whole warps call `body`, since it shuffles. Lanes beyond the last team follow group 0 and write nothing.
  template <int Team = kTeam, int Groups = kGroups, class Body>
  static FC_DEVICE void for_each_team(Body body) {
#pragma unroll 1
    for (int first = warp_uniform(L::thread() & ~31); first < Groups * Team; first += L::kThreads) {
      const int lane = first + (thread_index() & 31);
      const bool active = Groups * Team % 32 == 0 || lane < Groups * Team;
      body(active ? digit<Team>(lane) : 0, Member{digit<1, Team>(lane), active});
    }
  }

  // `Parts` is a power of two. A larger team merges them several times over, so that every member has the total.
  template <int Parts>
  static FC_DEVICE Combiner gather(const Combiner (&parts)[Parts][kGroups], int group, Member member) {
    Combiner total = parts[member.rank % Parts][group];
#pragma unroll
    for (int first = kTeam; first < Parts; first += kTeam) total.merge(parts[first + member.rank][group]);
    merge_team(total, Parts < kTeam ? Parts : kTeam);
    return total;
  }

  static FC_DEVICE void finish(int group, Member member, const Combiner& total) {
    if (member.active && member.rank == 0) scratch().merged[group] = total;
  }

  static FC_DEVICE void merge_cluster(Tile<L>& tile) {
    if (!tile.peers_started) cluster_wait();
    tile.peers_started = true;
    const int own_rank = part_of(tile);
    for_each_team([&](int group, Member member) {
      const Combiner total = gather(scratch().of_warp, group, member);
      for (int peer = member.rank; member.active && peer < kBlocks; peer += kTeam) {
#pragma unroll
        for (int f = 0; f < kFields<Combiner>; ++f) {
          store_to_peer(&scratch().of_block[own_rank][group].state[f], peer, total.state[f]);
        }
      }
    });
    cluster_arrive();
    cluster_wait();
    for_each_team([&](int group, Member member) { finish(group, member, gather(scratch().of_block, group, member)); });
  }

  // With many groups and many blocks, two short trips through L2 beat every block reading every state.
  static FC_DEVICE void relay(Mail* mail, int own_part) {
    constexpr int kShare = ceil_div(kGroups, kBlocks);
    constexpr int kRelayTeam = team_size(kShare);
    Mail* const totals = mail + kBlocks * kGroups;
    for_each_team<kRelayTeam, kShare>([&](int position, Member member) {
      const int group = own_part * kShare + position;
      const Combiner total = poll<kRelayTeam, kBlocks>(mail + (group < kGroups ? group : 0), member);
      if (member.active && member.rank == 0 && group < kGroups) post_words(totals + group, Mail::of(total));
    });
    for_each_team<1>([&](int group, Member member) { finish(group, member, poll<1, 1>(totals + group, member)); });
  }

  // Merges one column of mailboxes. It polls several at a time, since each poll is a round trip.
  template <int Team, int Blocks>
  static FC_DEVICE Combiner poll(const Mail* mail, Member member) {
    constexpr int kEach = ceil_div(Blocks, Team);
    constexpr int kBatch = ceil_div(kEach, ceil_div(kEach, 9));
    Combiner total;
#pragma unroll 1
    for (int first = member.rank; first < Blocks; first += kBatch * Team) {
      Combiner parts[kBatch];
      for (bool arrived = false; !arrived;) {
        Mail polled[kBatch];
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int block = first + i * Team;
          polled[i] = block < Blocks ? Mail{poll_words(mail + block * kGroups)} : Mail::of(Combiner{});
        }
        arrived = true;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) arrived &= polled[i].read(parts[i]);
      }
#pragma unroll
      for (const Combiner& part : parts) total.merge(part);
    }
    merge_team(total, Team);
    return total;
  }
};

}  // namespace fc
