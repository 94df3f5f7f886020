// Moving fragments between registers and global memory.
#pragma once

#include "fusechain/core/elements.cuh"
#include "fusechain/core/fragment.cuh"
#include "fusechain/core/tile.cuh"

namespace fc {

// A part of the dimensions `Over`: all of it, unless a generated subclass adds `contains(point)`.
template <Dims Over>
struct Region {
  static constexpr Dims kOver = Over;
};

template <class L, class R>
inline constexpr bool kHasBounds = requires(typename L::Point point) {
  R::contains(point);
};

// Whether `slot` of a chunk is in region `R`, and within the extents of the `Checked` dimensions.
template <class L, class R, Dims Checked = R::kOver>
FC_DEVICE bool is_in(const typename L::Point& first, int slot) {
  if constexpr (kHasBounds<L, R>) {
    if (!R::contains(L::template point<R::kOver>(first, slot))) return false;
  }
  if constexpr ((Checked & L::kMasked) != 0) return L::template is_inside<R::kOver, Checked>(first, slot);
  return true;
}

// The defaults of a generated access, which adds `offset(point)`. Outside its region, loads give zero.
template <class T, Dims Over>
struct Access : Region<Over> {
  using Element = T;
  // One instruction serves a run of slots along one dimension. They are adjacent in memory, or else all the same.
  static constexpr int kAlong = 0;
  static constexpr int kRun = 1;
  static constexpr bool kRunIsUniform = false;
  static constexpr Reuse kReuse = Reuse::likely;
  // Whether a step along a dimension moves it by the same distance everywhere.
  static constexpr bool kIsLinear = false;
};

// One chunk of an access, as memory holds it.
template <class L, class A>
struct Runs {
  using Element = typename A::Element;
  using Point = typename L::Point;
  static constexpr int kWidth = A::kRunIsUniform ? 1 : A::kRun;
  static constexpr int kBytes = kWidth * sizeof(Element);
  static constexpr int kCount = L::template kSlots<A::kOver> / A::kRun;
  static constexpr int kStride = L::template kSlotStride<A::kOver, A::kAlong>;
  static constexpr bool kMayBePartial = A::kRun > 1 && !L::template kTiling<A::kAlong>.has_whole_vectors();
  // A generated `ragged_end()` is where the tensor ends, if the aligned run around its last element may reach further.
  static constexpr bool kEndsRaggedly = requires { A::ragged_end(); };
  // Where windows overlap, a generated `source(run)` names the one run that fetches the elements of several.
  static constexpr bool kSharesRuns = requires { A::source(0); };

  Words<kBytes> run[kCount];

  static FC_DEVICE int slot(int run, int i = 0) { return (run / kStride * A::kRun + i) * kStride + run % kStride; }
  static FC_DEVICE auto offset(const Point& first, int run) {
    return A::offset(L::template point<A::kOver>(first, slot(run)));
  }
  // Left to itself, the compiler works out each masked address afresh, in five instructions.
  template <class T>
  static FC_DEVICE T* address(const Point& first, T* data, int run) {
    if constexpr (A::kIsLinear) return data + A::offset(first) + (offset({}, run) - A::offset({}));
    return data + offset(first, run);
  }
  static FC_DEVICE bool has(const Point& first, int run, int i) { return is_in<L, A>(first, slot(run, i)); }
  static FC_DEVICE bool has_any(const Point& first, int run) {
    return has(first, run, 0) || (kMayBePartial && has(first, run, A::kRun - 1));
  }
  static FC_DEVICE bool has_all(const Point& first, int run) {
    return has(first, run, 0) && (!kMayBePartial || has(first, run, A::kRun - 1));
  }
  static FC_DEVICE bool passes_end(const Point& first, int run) {
    if constexpr (kEndsRaggedly) return offset(first, run) + kWidth > A::ragged_end();
    return false;
  }

  // A partial run is read whole: its other elements belong to a neighbouring row, and every user masks them.
  template <Reuse R = A::kReuse>
  static FC_DEVICE Words<kBytes> fetch_run(const Point& first, const Element* data, int run) {
    Words<kBytes> words{};
    if (!has_any(first, run)) return words;
    if constexpr (kEndsRaggedly) {
      constexpr int kSize = sizeof(Element);
      if (passes_end(first, run)) {
#pragma unroll
        for (int i = 0; i < kWidth - 1; ++i) {
          if (i >= A::ragged_end() % kWidth) break;
          words.word[i * kSize / 4] |= load_words<kSize>(address(first, data, run) + i).word[0] << i * kSize % 4 * 8;
        }
        return words;
      }
    }
    return load_words<kBytes, R>(address(first, data, run));
  }

  template <Reuse R = A::kReuse>
  static FC_DEVICE Runs fetch(const Point& first, const Element* data) {
    Runs runs;
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
      if constexpr (kSharesRuns) {
        if (A::source(r) != r) continue;
      }
      runs.run[r] = fetch_run<R>(first, data, r);
    }
    if constexpr (kSharesRuns) {
#pragma unroll
      for (int r = 0; r < kCount; ++r) runs.run[r] = runs.run[A::source(r)];
    }
    return runs;
  }

  FC_DEVICE Fragment<L, A::kOver> unpack() const {
    Fragment<L, A::kOver> fragment;
#pragma unroll
    for (int r = 0; r < kCount; ++r) {
#pragma unroll
      for (int i = 0; i < A::kRun; ++i) fragment.value[slot(r, i)] = element<Element>(run[r], i % kWidth);
    }
    return fragment;
  }
};

template <class A, class L, Tier T>
FC_DEVICE auto load(const Chunk<L, T>& chunk, const typename A::Element* data) {
  return Runs<L, A>::fetch(chunk.first, data).unpack();
}

// Starts some steps of an access on their way to L2.
template <class A, class L>
FC_DEVICE void prefetch_steps(const typename L::Point& first, const typename A::Element* data, int begin, int end) {
  using R = Runs<L, A>;
#pragma unroll 1
  for (int step = begin; step < end; ++step) {
#pragma unroll
    for (int r = 0; r < R::kCount; ++r) {
      if (R::has_all(L::at_step(first, step), r)) prefetch_to_l2(R::address(L::at_step(first, step), data, r));
    }
  }
}

template <class A, class L>
FC_DEVICE void prefetch(const Tile<L>& tile, const typename A::Element* data) {
  prefetch_steps<A, L>(tile.first, data, 0, L::kSteps);
}

template <class A, class L, Tier T, Dims Over>
FC_DEVICE void store(const Chunk<L, T>& chunk, typename A::Element* data, const Fragment<L, Over>& fragment) {
  using R = Runs<L, A>;
  using Element = typename A::Element;
  if (!L::template leads<L::kAll & ~A::kOver>(chunk.first)) return;
#pragma unroll
  for (int r = 0; r < R::kCount; ++r) {
    float values[A::kRun];
#pragma unroll
    for (int i = 0; i < A::kRun; ++i) values[i] = fragment.template at<A::kOver>(R::slot(r, i));
    if (R::has_all(chunk.first, r)) {
      store_words<R::kBytes, A::kReuse>(R::address(chunk.first, data, r), pack<Element>(values));
    } else if constexpr (R::kMayBePartial) {
      if (!R::has_any(chunk.first, r)) continue;
#pragma unroll
      for (int i = 0; i < A::kRun; ++i) {
        if (!R::has(chunk.first, r, i)) continue;
        store_words<sizeof(Element)>(R::address(chunk.first, data, r) + i, pack<Element, 1>({values[i]}));
      }
    }
  }
}

// `fragment` within region `R`, and `fill` outside it: the padding of a window.
template <class R, class L, Tier T, Dims Over>
FC_DEVICE auto pad(const Chunk<L, T>& chunk, const Fragment<L, Over>& fragment, float fill) {
  constexpr Dims kOver = R::kOver | Over;
  Fragment<L, kOver> result;
#pragma unroll
  for (int slot = 0; slot < result.kSlots; ++slot) {
    const bool inside = R::contains(L::template point<kOver>(chunk.first, slot));
    result.value[slot] = inside ? fragment.template at<kOver>(slot) : fill;
  }
  return result;
}

}  // namespace fc
