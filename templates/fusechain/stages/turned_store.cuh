// A store from stages that keep a tensor core's layout, in which only four neighbouring lanes follow memory. Stored
// that way, results reach a third of memory's speed. So each warp turns them in a buffer of its own.
#pragma once

#include "fusechain/core/access.cuh"

namespace fc {

// `A` is a generated access that adds:
//  - `Turned`, the shape in which one warp stores a round, that is `kRoundSlots` consecutive slots of each lane;
//  - `place(point)`, the element of the buffer for a point of a round, and `kWrittenRun`, how many slots are adjacent;
//  - `kBuffer` and `kBufferBytes`, where the first warp's buffer lies in its crew's memory.
template <class A, class L, Dims Over, class Number>
FC_DEVICE void store_turned(const Tile<L>& tile, typename A::Element* data, const Fragment<L, Over, Number>& fragment) {
  using Element = typename A::Element;
  using Turned = Layout<typename A::Turned>;
  using R = Runs<Turned, A>;
  const int lane = thread_index() & 31;
  auto* const buffer =
      reinterpret_cast<Element*>(crew_memory<L>() + A::kBuffer + digit<32>(L::thread()) * A::kBufferBytes);
  const auto held = L::first_of({}, lane, 0);
  Element* const written = buffer + A::place(held);
  const Element* const read = buffer + A::place(Turned::first_of({}, lane, 0));
  const auto corner = L::first_of(L::origin_of(tile.block), thread_index() & ~31, 0);

#pragma unroll
  for (int round = 0; round < L::template kSlots<A::kOver>; round += A::kRoundSlots) {
    sync_warp();
#pragma unroll
    for (int slot = 0; slot < A::kRoundSlots; slot += A::kWrittenRun) {
      Number values[A::kWrittenRun];
#pragma unroll
      for (int i = 0; i < A::kWrittenRun; ++i) values[i] = fragment.template at<A::kOver>(round + slot + i);
      if (!L::template leads<L::kAll & ~A::kOver>(held)) continue;
      store_words<sizeof(Element) * A::kWrittenRun>(written + A::place(L::template point<A::kOver>({}, slot)),
                                                    pack<Element>(values));
    }
    sync_warp();
    const auto first = Turned::first_of(L::template point<A::kOver>(corner, round), lane, 0);
    R runs;
#pragma unroll
    for (int r = 0; r < R::kCount; ++r)
      runs.run[r] = load_words<R::kBytes>(read + A::place(Turned::template point<A::kOver>({}, R::slot(r))));
#pragma unroll
    for (int r = 0; r < R::kCount; ++r) {
      if (R::has_all(first, r)) store_words<R::kBytes>(R::address(first, data, r), runs.run[r]);
    }
  }
}

}  // namespace fc
