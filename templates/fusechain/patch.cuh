// A patch: every input pixel that the windows of one tile touch, for some of the channels, in shared memory.
//
// A pixel's channels are adjacent there whatever their order in global memory, so a window's tap is a fixed distance
// from its first, and ldmatrix reads any tap's fragment in place. Each element is fetched, rounded or split once, and
// then serves every tap.
#pragma once

#include "fusechain/functions.cuh"
#include "fusechain/layout.cuh"
#include "fusechain/primitives/mma.cuh"

namespace fc {

// The defaults of a generated operand that is read through patches. It adds their sizes, `offset(corner, pixel)` of
// channel 0, and the pixels that a row of the tile and a tap stand for.
template <class T>
struct PatchedFactor {
  using Element = T;
  // What one load fetches: adjacent pixels of one channel, or adjacent channels of one pixel.
  static constexpr int kPixelRun = 1;
  static constexpr int kChannelRun = 1;
  // Pixels this far apart become neighbours, so that the rows of a strided convolution lie in different banks.
  static constexpr int kInterleave = 1;
  template <class Point>
  static FC_DEVICE bool contains(const Point& /*corner*/, int /*pixel*/) {
    return true;
  }
};

// A pixel holds `A::kCells` cells of 16 bytes of channels, and with `P::kSplit` as many again for their cross terms.
template <class L, class P, class A>
class Patch {
  using T = typename A::Element;
  static constexpr int kSize = sizeof(T);
  static constexpr int kCellChannels = 16 / kSize;
  // Odd, so that eight pixels in a row cover all banks.
  static constexpr int kPitch = (A::kCells * (P::kSplit ? 2 : 1) | 1) * 16;

 public:
  static constexpr int kChannels = A::kCells * kCellChannels;
  static constexpr int kPlaneBytes = A::kCells * 16;
  static constexpr int kBytes = A::kPixels * kPitch;

  // It is additive where one of the pixels is a multiple of the interleave, as every row's is.
  static FC_DEVICE int place(int pixel) {
    return (digit<1, A::kInterleave>(pixel) * (A::kPixels / A::kInterleave) + digit<A::kInterleave>(pixel)) * kPitch;
  }

  // `Threads` threads fill a patch, each with up to 32 registers of loads in flight.
  template <int Threads>
  static FC_DEVICE void fill(char* patch, const T* data, const typename L::Point& corner, int channel, int thread) {
    constexpr int kWanted = ceil_div(kPieces, Threads);
    constexpr int kRounds = ceil_div(kWanted, 128 / sizeof(Piece));
    constexpr int kBatch = ceil_div(kWanted, kRounds);
#pragma unroll 1
    for (int first = thread; first < kPieces; first += kBatch * Threads) {
      Piece pieces[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) pieces[i] = fetch(data, corner, channel, first + i * Threads);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * Threads < kPieces) put(patch, pieces[i], first + i * Threads);
      }
    }
  }

 private:
  // One cell of each pixel of a run, as loaded.
  static constexpr int kLoadBytes = A::kPixelRun * A::kChannelRun * kSize;
  struct Piece {
    Words<kLoadBytes> loads[kCellChannels / A::kChannelRun];
  };
  static constexpr int kRuns = A::kPixels / A::kPixelRun;
  static constexpr int kPieces = kRuns * A::kCells;

  // Neighbouring lanes follow memory. Those that fetch runs of pixels would store to the same banks, so a few first
  // take different cells.
  static constexpr int adjacent_cells() {
    if (A::kChannelStride == 1) return A::kCells;
    int cells = A::kPixelRun;
    while (A::kCells % cells != 0) cells /= 2;
    return cells;
  }
  static constexpr int kAdjacentCells = adjacent_cells();
  static FC_DEVICE int pixel_of(int piece) { return digit<kAdjacentCells, kRuns>(piece) * A::kPixelRun; }
  static FC_DEVICE int cell_of(int piece) {
    const int far = kAdjacentCells == A::kCells ? 0 : digit<kAdjacentCells * kRuns>(piece);
    return far * kAdjacentCells + digit<1, kAdjacentCells>(piece);
  }

  static FC_DEVICE Piece fetch(const T* data, const typename L::Point& corner, int first_channel, int number) {
    Piece piece{};
    if (number >= kPieces || !A::contains(corner, pixel_of(number))) return piece;
    const int channel = (A::kChannels > kChannels ? first_channel : 0) + cell_of(number) * kCellChannels;
    const T* from = data + (A::offset(corner, pixel_of(number)) + channel * A::kChannelStride);
#pragma unroll
    for (int c = 0; c < kCellChannels; c += A::kChannelRun) {
      if (A::kChannels % kChannels == 0 || channel + c < A::kChannels) {
        piece.loads[c / A::kChannelRun] = load_words<kLoadBytes>(from + c * A::kChannelStride);
      }
    }
    return piece;
  }

  // Word `w` of the cell of one of the piece's pixels.
  static FC_DEVICE u32 word_of(const Piece& piece, int pixel, int w) {
    constexpr int kWords = A::kChannelRun * kSize / 4;
    if constexpr (kWords > 0) {
      return piece.loads[w / kWords].word[pixel + w % kWords];
    } else {
      const u32 low = piece.loads[2 * w].word[pixel / 2];
      const u32 high = piece.loads[2 * w + 1].word[pixel / 2];
      return pixel % 2 == 0 ? low_halves(low, high) : high_halves(low, high);
    }
  }

  static FC_DEVICE void put(char* patch, const Piece& piece, int number) {
#pragma unroll
    for (int pixel = 0; pixel < A::kPixelRun; ++pixel) {
      Words<16> cell;
      Words<16> cross;
#pragma unroll
      for (int w = 0; w < 4; ++w) {
        cell.word[w] = word_of(piece, pixel, w);
        if constexpr (P::kSplit) {
          const SplitFactor factor = split_factor<false>(from_bits(cell.word[w]));
          cell.word[w] = factor.high;
          cross.word[w] = factor.cross;
        } else if constexpr (kSize == 4) {
          cell.word[w] = round_to_tf32(from_bits(cell.word[w]));
        }
      }
      char* to = patch + place(pixel_of(number) + pixel) + cell_of(number) * 16;
      store_words<16>(to, cell);
      if constexpr (P::kSplit) store_words<16>(to + kPlaneBytes, cross);
    }
  }
};

}  // namespace fc
