// The tiles of keys that an item has to visit.
#pragma once

#include "fusechain/sources/attention/intervals.cuh"
#include "fusechain/sources/attention/items.cuh"

namespace fc {

struct KeyTile {
  int first_key;
  bool is_masked;  // otherwise the clear logit holds all over it
  bool is_last;
};

// What is known of a box. A generated `judge_for(rows)` returns the function that finds it for boxes of those rows.
struct Verdict {
  bool is_hidden;
  bool is_masked;
};

// In place of a generated judge, where there is no mask that one could see through.
struct NoJudge {};

// The whole warp takes part. There is always a tile, even if it is hidden.
template <class A, class Judge>
class KeyWalk {
 public:
  FC_DEVICE KeyWalk(const Item& item, const Judge& judge) : item_(item), judge_(for_rows(item, judge)) {
    const int part = digit<1, A::kParts>(item.head);
    tile_ = start_of(part);
    end_ = start_of(part + 1);
    if (A::kParts > 1 && tile_ == end_) tile_ = end_ = tile_count();
    // Or else the loop over two tiles would vanish, and ptxas would mix their instructions until it spills.
    if (tile_count() == 2) end_ = static_cast<int>(opaque(end_));
    if constexpr (kJudges) {
      const int first = tile_;
      if (!find_visible()) tile_ = first, end_ = first, is_masked_ = true;
    }
  }

  FC_DEVICE KeyTile next() {
    KeyTile found = {tile_++ * A::kKeys, is_masked_, false};
    if constexpr (kJudges)
      found.is_last = !find_visible();
    else
      found.is_last = tile_ >= end_;
    return found;
  }

 private:
  static constexpr bool kJudges = !kSame<Judge, NoJudge>;

  static FC_DEVICE int last_row(const Item& item) { return minimum(item.first_row + A::kRows, A::rows()) - 1; }
  static FC_DEVICE auto for_rows(const Item& item, const Judge& judge) {
    if constexpr (kJudges)
      return judge.judge_for({{0, item.first_row, item.head}, {0, last_row(item), item.head}});
    else
      return judge;
  }

  static FC_DEVICE int tile_count() { return digit<A::kKeys>(A::keys() - 1) + 1; }
  static FC_DEVICE int start_of(int part) { return static_cast<int>(digit<A::kParts>(i64{part} * tile_count())); }

  // Judges ever longer runs of tiles while they are hidden, so that a narrow window costs little in a long sequence.
  FC_DEVICE bool find_visible() {
#pragma unroll 1
    for (int run = 1; tile_ < end_;) {
      const int last_key = minimum(minimum(tile_ + run, end_) * A::kKeys, A::keys()) - 1;
      const Verdict verdict =
          judge_({{tile_ * A::kKeys, item_.first_row, item_.head}, {last_key, last_row(item_), item_.head}});
      // The lanes agree, but only a vote tells the compiler so.
      const bool is_hidden = any_lane(verdict.is_hidden);
      is_masked_ = any_lane(verdict.is_masked);
      if (!is_hidden && run == 1) return true;
      if (is_hidden) tile_ += run;
      run = is_hidden ? run * 4 : run / 4;
    }
    return false;
  }

  Item item_;
  decltype(for_rows({}, {})) judge_;
  int tile_;
  int end_;
  bool is_masked_ = true;
};

}  // namespace fc
