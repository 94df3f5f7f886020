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

// For a function that only rises or only falls with each operand.
template <class Function>
FC_DEVICE Interval monotone(Function f, Interval a, Interval b = {}) {
  return hull(hull(exactly(f(a.low, b.low)), exactly(f(a.low, b.high))),
              hull(exactly(f(a.high, b.low)), exactly(f(a.high, b.high))));
}

template <class Function>
FC_DEVICE Interval compare(Function f, Interval a, Interval b) {
  return a.is_known() && b.is_known() ? monotone(f, a, b) : true_or_false();
}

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
