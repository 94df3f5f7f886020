// An operand of a product that TMA fetches: sm_90.
#pragma once

#include "fusechain/core/layout.cuh"
#include "fusechain/primitives/tma.cuh"

namespace fc {

// TMA and wgmma take operands in lines of this many bytes.
inline constexpr int kLineBytes = 128;

// The defaults of a generated operand. Its tensor map has the dimensions K, row and batch, the first two swapped
// unless it is K-major, and a box of 128 bytes of K by `kBoxRows` rows.
struct MappedFactor {
  static constexpr bool kKMajor = true;
  // Whether it is known to be complete while the launch before this one still runs.
  static constexpr bool kIsReadyEarly = false;
  static constexpr bool kIsReadOnce = false;
  // Of a prologue's source: how many terms one element gives, and so how many lines of B go with one of its own.
  static constexpr int kPacked = 1;
  static constexpr int kLinesOfB = 1;
  // How many products share the tile, each with its own array for this operand.
  static constexpr int kSiblings = 1;
  // Where K runs over the windows of an image, how many of them each matrix of the batch takes.
  static constexpr int kPartWindows = 0;
};

template <int Count>
struct Siblings {
  const TensorMap* maps[Count];
};

template <class Body>
FC_DEVICE void for_each_sibling(const TensorMap& map, Body body) {
  body(map, 0);
}
template <int Count, class Body>
FC_DEVICE void for_each_sibling(const Siblings<Count>& siblings, Body body) {
#pragma unroll
  for (int i = 0; i < Count; ++i) body(*siblings.maps[i], i);
}

// How windows move along one dimension of a channels-last image. An operand that adds three `kSlides` and `kChannels`
// has an im2col map: each line is a window, and runs over the channels of one tap after another.
struct Slide {
  int outputs = 1;
  int taps = 1;
  int start = 0;
  int stride = 1;
  int dilation = 1;
};

template <class F>
FC_DEVICE WindowTap window_tap(int row, int k) {
  constexpr Slide kX = F::kSlides[0];
  constexpr Slide kY = F::kSlides[1];
  constexpr Slide kZ = F::kSlides[2];
  const int tap = digit<F::kChannels>(k);
  return {.channel = digit<1, F::kChannels>(k),
          .x = kX.start + kX.stride * digit<1, kX.outputs>(row),
          .y = kY.start + kY.stride * digit<kX.outputs, kY.outputs>(row),
          .z = kZ.start + kZ.stride * digit<kX.outputs * kY.outputs, kZ.outputs>(row),
          .image = digit<kX.outputs * kY.outputs * kZ.outputs>(row),
          .tap_x = static_cast<u16>(kX.dilation * digit<1, kX.taps>(tap)),
          .tap_y = static_cast<u16>(kY.dilation * digit<kX.taps, kY.taps>(tap)),
          .tap_z = static_cast<u16>(kZ.dilation * digit<kX.taps * kY.taps, kZ.taps>(tap))};
}

// TMA fills rows past the end more slowly than it fetches others, and the stages ignore them. So an operand whose boxes
// may lie wholly there defines `rows()`, and such a box fetches from row 0 instead.
template <class F>
FC_DEVICE int box_start(int row) {
  if constexpr (requires { F::rows(); }) return row < F::rows() ? row : 0;
  return row;
}

// The `Sharers` blocks that need these rows take turns at the boxes, and each sends its own to all.
template <class F, int Rows, int Sharers>
FC_DEVICE void load_rows(char* to, const TensorMap& map, Barrier& full, int k, int first_row, int z) {
  static_assert(!F::kIsReadOnce || Sharers == 1);
  constexpr bool kIsImage = requires { F::kSlides; };
#pragma unroll
  for (int first = 0; first < Rows; first += Sharers * F::kBoxRows) {
    const int row = first + digit<1, Sharers>(block_index()) * F::kBoxRows;
    const int top = box_start<F>(first_row + row);
    const int x = F::kKMajor ? k : top;
    const int y = F::kKMajor ? top : k + z * F::kPartWindows;
    if constexpr (kIsImage && Sharers == 1) {
      load_windows(to + row * kLineBytes, map, full, window_tap<F>(y, x));
    } else if constexpr (kIsImage) {
      multicast_windows(to + row * kLineBytes, map, full, window_tap<F>(y, x), (1 << Sharers) - 1);
    } else if constexpr (F::kIsReadOnce) {
      load_box_once(to + row * kLineBytes, map, full, x, y, z);
    } else if constexpr (Sharers == 1) {
      load_box(to + row * kLineBytes, map, full, x, y, z);
    } else {
      multicast_box(to + row * kLineBytes, map, full, x, y, z, (1 << Sharers) - 1);
    }
  }
}

}  // namespace fc
