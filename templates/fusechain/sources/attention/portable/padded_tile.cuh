// Rows of queries, keys or values in shared memory.
#pragma once

#include "fusechain/core/elements.cuh"
#include "fusechain/core/layout.cuh"

namespace fc {

// `F` is generated. It has an `Element`, a `kWidth`, the `kRun` that one copy moves, `rows()` and `offset`.
template <class F, int Rows>
struct PaddedTile {
  using Element = typename F::Element;
  static constexpr int kSlices = ceil_div(F::kWidth * sizeof(Element), 32);
  // An odd multiple of 16 bytes puts eight rows in different banks.
  static constexpr int kPitch = kSlices * 32 + 16;

  char bytes[Rows * kPitch];

  FC_DEVICE const char* at(int row, int byte) const { return bytes + row * kPitch + byte; }

  // Starts the copies, which fill with zeros what the operand lacks.
  template <int Threads>
  FC_DEVICE void load(const Element* data, int head, int first_row) {
    constexpr int kBytes = F::kRun * sizeof(Element);
    constexpr int kRuns = kSlices * 32 / kBytes;
#pragma unroll 8
    for (int first = 0; first < Rows * kRuns; first += Threads) {
      const int run = first + digit<1, Threads>(thread_index());
      if (Rows * kRuns % Threads != 0 && run >= Rows * kRuns) break;
      const int row = digit<kRuns>(run);
      const int column = digit<1, kRuns>(run) * F::kRun;
      const bool exists = first_row + row < F::rows() && column < F::kWidth;
      const Element* const from = exists ? data + F::offset(head, first_row + row) + column : data;
      char* const to = bytes + row * kPitch + column * sizeof(Element);
      if constexpr (kBytes >= 4)
        copy_async<kBytes>(to, from, exists);
      else
        store_words<kBytes>(to, exists ? load_words<kBytes>(from) : Words<kBytes>{});
    }
  }
};

}  // namespace fc
