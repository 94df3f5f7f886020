// Bounds on what a mask's formula gives anywhere in a box of rows and keys.
#pragma once

#include "fusechain/core/functions.cuh"
#include "fusechain/core/tile.cuh"

namespace fc {

// NaN at either end means that nothing is known.
struct Interval {
  float low;
  float high;

  FC_DEVICE bool is_known() const { return low <= high; }
  FC_DEVICE bool is_true() const { return low > 0; }
  FC_DEVICE bool is_false() const { return low == 0 && high == 0; }
};

FC_DEVICE Interval exactly(float value) { return {value, value}; }
FC_DEVICE Interval unknown() { return exactly(from_bits(0x7FFFFFFF)); }
FC_DEVICE Interval true_or_false() { return {0, 1}; }
FC_DEVICE Interval hull(Interval a, Interval b) { return {minimum(a.low, b.low), maximum(a.high, b.high)}; }

// Floats stand for integers only as far as they tell them apart.
FC_DEVICE Interval of_integers(Interval a) { return a.low > -0x1p24f && a.high < 0x1p24f ? a : unknown(); }

FC_DEVICE Interval operator+(Interval a, Interval b) { return {a.low + b.low, a.high + b.high}; }
FC_DEVICE Interval operator-(Interval a) { return {-a.high, -a.low}; }
FC_DEVICE Interval operator*(Interval a, Interval b) {
  if (!is_finite(a.high - a.low) || !is_finite(b.high - b.low)) return unknown();  // infinity may meet a zero
  return hull(hull(exactly(a.low * b.low), exactly(a.low * b.high)),
              hull(exactly(a.high * b.low), exactly(a.high * b.high)));
}
FC_DEVICE Interval lesser(Interval a, Interval b) { return {minimum(a.low, b.low), minimum(a.high, b.high)}; }
FC_DEVICE Interval greater(Interval a, Interval b) { return {maximum(a.low, b.low), maximum(a.high, b.high)}; }

FC_DEVICE Interval truth(Interval a, Interval b, bool always, bool sometimes) {
  return a.is_known() && b.is_known() ? Interval{always ? 1.0f : 0.0f, sometimes ? 1.0f : 0.0f} : true_or_false();
}
FC_DEVICE Interval is_less(Interval a, Interval b) { return truth(a, b, a.high < b.low, a.low < b.high); }
FC_DEVICE Interval is_at_most(Interval a, Interval b) { return truth(a, b, a.high <= b.low, a.low <= b.high); }
FC_DEVICE Interval is_equal(Interval a, Interval b) { return lesser(is_at_most(a, b), is_at_most(b, a)); }
FC_DEVICE Interval is_unequal(Interval a, Interval b) { return greater(is_less(a, b), is_less(b, a)); }

FC_DEVICE Interval choose(Interval condition, Interval a, Interval b) {
  return condition.is_true() ? a : condition.is_false() ? b : hull(a, b);
}

// The dimensions of `L` are the key, the row and the head, and a thread has one point of them.
template <class L>
struct Box {
  typename L::Point first;
  typename L::Point last;

  // Of a position that is linear in the key and in the row.
  template <class R>
  FC_DEVICE Interval corners() const {
    const auto at = [&](int key, int row) { return exactly(static_cast<float>(R::at({key, row, first[2]}))); };
    return hull(hull(at(first[0], first[1]), at(first[0], last[1])), hull(at(last[0], first[1]), at(last[0], last[1])));
  }

  template <class Formula>
  FC_DEVICE Interval anywhere(Formula formula) const {
    return value_at(first, formula);
  }

  // Of a formula that varies along `Dim` alone. The whole warp takes part.
  template <int Dim, class Formula>
  FC_DEVICE Interval along(Formula formula) const {
    Interval all = {infinity(), -infinity()};
#pragma unroll 4
    for (int start = first[Dim]; start <= last[Dim]; start += 32) {
      typename L::Point point = first;
      point.coordinate[Dim] = minimum(start + (thread_index() & 31), last[Dim]);
      all = hull(all, value_at(point, formula));
    }
    const float one = from_bits(warp_uniform(static_cast<int>(to_bits(all.low))));
    if (!any_lane(all.low != one || all.high != one)) return exactly(one);
#pragma unroll
    for (int lanes = 1; lanes < 32; lanes *= 2)
      all = hull(all, {shuffle_xor(all.low, lanes), shuffle_xor(all.high, lanes)});
    return all;
  }

 private:
  template <class Formula>
  static FC_DEVICE Interval value_at(const typename L::Point& point, Formula formula) {
    return exactly(static_cast<float>(formula(Chunk<L, Tier::global>{point, 0}).value[0]));
  }
};

}  // namespace fc
