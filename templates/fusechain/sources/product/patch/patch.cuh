// A patch: every input pixel that the windows of one tile touch, for some of the channels, in shared memory.
//
// A pixel's channels are in cells of 16 bytes there whatever their order in global memory, so a window's tap is a fixed
// distance from its first, and the tensor cores' operand for any tap is read in place. Each element is fetched, rounded
// or split once, and then serves every tap.
#pragma once

#include "fusechain/core/functions.cuh"
#include "fusechain/core/layout.cuh"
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
  // The gatherers form this many teams, each of which fills other patches.
  static constexpr int kTeams = 1;
  // Pixels this far apart become neighbours, so that the rows of a strided convolution lie in different banks.
  static constexpr int kInterleave = 1;
  // Whether each cell has a plane of all the pixels, as wgmma needs. Otherwise a pixel's cells are adjacent.
  static constexpr bool kIsPlanar = false;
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
  // An instruction takes two cells of a planar patch, so a lone one has a plane of zeros after it.
  static constexpr int kHeldCells = A::kIsPlanar ? A::kCells + A::kCells % 2 : A::kCells;
  static constexpr int kAllCells = kHeldCells * (P::kSplit ? 2 : 1);
  // Both pitches are odd, so that eight pixels in a row cover all banks, and so do eight cells.
  static constexpr int kPitch = A::kIsPlanar ? 16 : (kAllCells | 1) * 16;

 public:
  static constexpr int kCellPitch = A::kIsPlanar ? (A::kPixels | 1) * 16 : 16;
  static constexpr int kChannels = A::kCells * kCellChannels;
  static constexpr int kPlaneBytes = kHeldCells * kCellPitch;
  static constexpr int kBytes = A::kIsPlanar ? kAllCells * kCellPitch : A::kPixels * kPitch;

  // It is additive where one of the pixels is a multiple of the interleave, as every row's is.
  static FC_DEVICE int place(int pixel) {
    return (digit<1, A::kInterleave>(pixel) * (A::kPixels / A::kInterleave) + digit<A::kInterleave>(pixel)) * kPitch;
  }

  // Where a patch comes from.
  struct Source {
    typename L::Point corner;
    int channel;
  };

  // `Threads` threads fill a patch, each with up to `kBytesInFlight` of loads in its registers. That is too little to
  // cover a trip to device memory, so while they wait they start the `next` patch on its way to L2. Loads of single
  // elements keep them too busy for that.
  template <int Threads>
  static FC_DEVICE void fill(char* patch, const T* data, const Source& source, const Source& next, int thread) {
    constexpr int kWanted = ceil_div(kPieces, Threads);
    constexpr int kRounds = ceil_div(kWanted, kBytesInFlight / sizeof(Piece));
    constexpr int kBatch = ceil_div(kWanted, kRounds);
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const int first = round * kBatch * Threads + thread;
      Piece pieces[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) pieces[i] = fetch(data, source, first + i * Threads);
      if constexpr (kLoadBytes > kSize) {
#pragma unroll
        for (int i = 0; i < kBatch; i += kPiecesPerPrefetch) {
          prefetch(data, next, (round * kBatch + i) * Threads + thread * kPiecesPerPrefetch);
        }
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (first + i * Threads < kPieces) put(patch, pieces[i], first + i * Threads);
      }
    }
  }

 private:
  static constexpr int kBytesInFlight = A::kIsPlanar ? 192 : 128;  // the planar loop's loaders have more registers
  // One cell of each pixel of a run, as loaded.
  static constexpr int kLoadBytes = A::kPixelRun * A::kChannelRun * kSize;
  struct Piece {
    Words<kLoadBytes> loads[kCellChannels / A::kChannelRun];
  };
  static constexpr int kRuns = A::kPixels / A::kPixelRun;
  static constexpr int kPieces = kRuns * A::kCells;

  // Neighbouring lanes follow memory.
  static constexpr bool kChannelsLast = A::kChannelStride == 1;
  // Beside the stages' own warps, the gatherers lack the registers to prefetch each cell of a pixel.
  static constexpr int kPiecesPerPrefetch = kChannelsLast && P::kQueuedTiles > 0 ? 4 : 1;
  static FC_DEVICE int pixel_of(int piece) {
    return (kChannelsLast ? digit<A::kCells>(piece) : digit<1, kRuns>(piece)) * A::kPixelRun;
  }
  static FC_DEVICE int cell_of(int piece) {
    return kChannelsLast || A::kCells == 1 ? digit<1, A::kCells>(piece) : digit<kRuns>(piece);
  }

  // If a piece lies within the input, calls `visit` with its address and with how many channels exist from there on.
  template <class Visit>
  static FC_DEVICE void locate(const T* data, const Source& source, int number, Visit visit) {
    if ((number >= kPieces) | !A::contains(source.corner, pixel_of(number))) return;
    const int channel = (A::kChannels > kChannels ? source.channel : 0) + cell_of(number) * kCellChannels;
    const T* const first = data + (A::offset(source.corner, pixel_of(number)) + channel * A::kChannelStride);
    visit(first, A::kChannels % kChannels == 0 ? kCellChannels : A::kChannels - channel);
  }

  static FC_DEVICE Piece fetch(const T* data, const Source& source, int number) {
    Piece piece{};
    locate(data, source, number, [&](const T* first, int channels) {
#pragma unroll
      for (int c = 0; c < kCellChannels; c += A::kChannelRun) {
        if (c < channels) piece.loads[c / A::kChannelRun] = load_words<kLoadBytes>(first + c * A::kChannelStride);
      }
    });
    return piece;
  }

  // Neighbouring lanes are in the same lines of memory, so each asks for a different one of its channels.
  static FC_DEVICE void prefetch(const T* data, const Source& source, int number) {
    locate(data, source, number, [&](const T* first, int channels) {
      const int c = kChannelsLast ? 0 : digit<1, kCellChannels>(number);
      if (c < channels) prefetch_to_l2(first + c * A::kChannelStride);
    });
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

  // Eight lanes that each stored the first pixel of their run would meet in banks, so they take them in different
  // orders.
  static FC_DEVICE void put(char* patch, const Piece& piece, int number) {
    constexpr int kTurns = ceil_div(A::kPixelRun, A::kInterleave & -A::kInterleave);  // how many stay neighbours
    const int twist = digit<8 / kTurns, kTurns>(number) * (A::kPixelRun / kTurns);
    Words<16> cells[A::kPixelRun];
#pragma unroll
    for (int w = 0; w < 4; ++w) {
      u32 words[A::kPixelRun];
#pragma unroll
      for (int i = 0; i < A::kPixelRun; ++i) words[i] = word_of(piece, i, w);
      reorder(words, twist);
#pragma unroll
      for (int i = 0; i < A::kPixelRun; ++i) cells[i].word[w] = words[i];
    }
#pragma unroll
    for (int i = 0; i < A::kPixelRun; ++i) {
      put_cell(patch + place(pixel_of(number) + (i ^ twist)) + cell_of(number) * kCellPitch, cells[i]);
    }
  }

  // Moves word `i ^ twist` to place `i`, without indexing registers.
  static FC_DEVICE void reorder(u32 (&words)[A::kPixelRun], int twist) {
#pragma unroll
    for (int bit = 1; bit < A::kPixelRun; bit *= 2) {
#pragma unroll
      for (int i = 0; i < A::kPixelRun; ++i) {
        if ((i & bit) != 0) continue;
        const u32 own = words[i];
        const u32 other = words[i | bit];
        words[i] = (twist & bit) != 0 ? other : own;
        words[i | bit] = (twist & bit) != 0 ? own : other;
      }
    }
  }

  static FC_DEVICE void put_cell(char* to, Words<16> cell) {
    Words<16> cross;
#pragma unroll
    for (int w = 0; w < 4 && kSize == 4; ++w) {
      const float x = from_bits(cell.word[w]);
      const SplitFactor parts = P::kSplit ? split_factor<false>(x) : SplitFactor{round_to_tf32(x), 0};
      cell.word[w] = parts.high;
      cross.word[w] = parts.cross;
    }
    store_words<16>(to, cell);
    if constexpr (P::kSplit) store_words<16>(to + kPlaneBytes, cross);
  }
};

}  // namespace fc
