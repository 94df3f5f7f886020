// One step of an operand of the portable loop in shared memory, and the copies that put it there.
#pragma once

#include "fusechain/core/layout.cuh"
#include "fusechain/primitives/mma.cuh"

namespace fc {

// What one tensor-core instruction takes of K.
inline constexpr int kSliceBytes = 32;

// The defaults of a generated operand, which adds `rows()` and `offset(batch, row, k)`.
template <class T>
struct Factor {
  using Element = T;
  // Whether memory runs along K or along the rows, and how many elements one copy moves that way.
  static constexpr bool kKMajor = true;
  static constexpr int kRun = 1;
  template <class Index>
  static FC_DEVICE bool contains(Index /*batch*/, Index /*row*/, Index /*k*/) {
    return true;
  }
};

// `Rows` rows over `P::kStepBytes` of K, in the orientation of global memory.
template <class L, class P, class F, int Rows>
class FactorTile {
  using T = typename F::Element;
  using Index = typename L::Index;
  static constexpr int kSize = sizeof(T);

 public:
  static constexpr int kDepth = P::kStepBytes / kSize;

  // Starts the share `part` of the copies.
  template <int Parts>
  FC_DEVICE void fill(const T* data, Index batch, Index first_row, Index first_k, int part) {
    constexpr int kPerLine = kLine / F::kRun;
    constexpr int kCopies = kLines * kPerLine;
    constexpr int kRounds = ceil_div(kCopies, L::kThreads);
    constexpr int kBytes = F::kRun * kSize;
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      const int copy = round * L::kThreads + digit<1, L::kThreads>(thread_index());
      if (round * Parts / kRounds != part || (kCopies % L::kThreads != 0 && copy >= kCopies)) continue;
      const int line = digit<kPerLine>(copy);
      const int position = digit<1, kPerLine>(copy) * F::kRun;
      const Index row = first_row + (F::kKMajor ? line : position);
      const Index k = first_k + (F::kKMajor ? position : line);
      const bool valid = (row < F::rows()) & (P::depth() % kDepth == 0 || k < P::depth()) & F::contains(batch, row, k);
      const T* const from = data + F::offset(batch, row, k);
      if constexpr (kBytes >= 4) {
        copy_async<kBytes>(bytes_ + place(line, position), from, valid);
      } else {
        store_words<kBytes>(bytes_ + place(line, position), valid ? load_words<kBytes>(from) : Words<kBytes>{});
      }
    }
  }

  // 16 rows over one slice: one A fragment, or with `Pairs` two B fragments, whose registers must be adjacent.
  template <bool Pairs>
  FC_DEVICE void load_fragment(u32 (&fragment)[4], int row, int slice) const {
    constexpr int kHalf = kSliceBytes / 2 / kSize;
    const auto row_of = [](int matrix) { return (Pairs ? matrix >> 1 : matrix & 1) * 8; };
    const auto k_of = [](int matrix) { return (Pairs ? matrix & 1 : matrix >> 1) * kHalf; };
    const int lane = thread_index() & 31;
    const int k = slice * 2 * kHalf;
    if constexpr (F::kKMajor) {
      const int own = place(row_of(lane >> 3) + (lane & 7), k + k_of(lane >> 3));
      load_matrices<false>(fragment, bytes_ + row * kPitchBytes + own);
    } else if constexpr (kSize == 2) {
      const int own = place(k_of(lane >> 3) + (lane & 7), row + row_of(lane >> 3));
      load_matrices<true>(fragment, bytes_ + k * kPitchBytes + own);
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) fragment[i] = word(k + k_of(i) + (lane & 3), row + row_of(i) + (lane >> 2));
    }
  }

  FC_DEVICE Words<16> load_four(int row, int k) const {
    if constexpr (F::kKMajor) return load_words<16>(bytes_ + place(row, k));
    return {word(k, row), word(k + 1, row), word(k + 2, row), word(k + 3, row)};
  }

 private:
  static constexpr int kLines = F::kKMajor ? Rows : kDepth;
  static constexpr int kLine = F::kKMajor ? kDepth : Rows;
  static constexpr int kPitchBytes = kLine * kSize;

  // The lines that one fragment reads have their 16-byte pieces in different orders, and so cover all banks.
  static FC_DEVICE int place(int line, int position) {
    constexpr int kPieces = kPitchBytes < 128 ? kPitchBytes / 16 : 8;
    constexpr int kPiecesRead = !F::kKMajor && kSize == 4 ? 2 : 1;
    return line * kPitchBytes + (position * kSize ^ digit<8 / kPieces, kPieces / kPiecesRead>(line) * kPiecesRead * 16);
  }

  FC_DEVICE u32 word(int line, int position) const { return load_words<4>(bytes_ + place(line, position)).word[0]; }

  alignas(16) char bytes_[kLines * kPitchBytes];
};

}  // namespace fc
