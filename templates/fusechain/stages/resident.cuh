// An input that several stages read. It is fetched once, all at once, and waits on the chip in its storage type.
#pragma once

#include "fusechain/core/access.cuh"

namespace fc {

// The shared tier starts at `SharedOffset`. Each thread reads back only what it wrote, so no barrier is needed.
template <class L, class A, int SharedOffset = 0>
class Resident {
  using R = Runs<L, A>;
  using Run = Words<R::kBytes>;
  static constexpr int kRegisterSteps = L::Shape::kRegisterSteps;
  static constexpr int kSharedSteps = L::Shape::kSharedSteps;
  // The copies come in up to four batches, so that the first stage can start on one while the others are in flight.
  static constexpr int kStepsPerBatch = kSharedSteps > 0 ? ceil_div(kSharedSteps, 4) : 1;
  static constexpr int kBatches = ceil_div(kSharedSteps, kStepsPerBatch);

 public:
  FC_DEVICE explicit Resident(typename A::Data data) : data_(data) {}
  FC_DEVICE Resident(const Tile<L>& tile, typename A::Data data) : data_(data) { fetch(tile); }

  // For one that lasts from tile to tile, and whose last stage calls `replace`.
  FC_DEVICE void resume(const Tile<L>& tile) {
    if (tile.is_first) return fetch(tile);
      // The first group has all the copies of `replace`. The empty ones keep the count that `wait_for_batch` relies on.
#pragma unroll
    for (int batch = 0; batch < kBatches; ++batch) commit_copies();
  }

  FC_DEVICE auto at(const Chunk<L, Tier::registers>& chunk) const {
    R runs = held_[chunk.step];
    if constexpr (L::kSteps > 1) {  // else floats derived in one stage would stay live, beside the words, to the next
#pragma unroll
      for (Run& run : runs.run) {
#pragma unroll
        for (u32& word : run.word) word = opaque(word);
      }
    }
    return runs.unpack();
  }

  FC_DEVICE auto at(const Chunk<L, Tier::shared>& chunk) const {
    wait_for_batch(digit<kStepsPerBatch>(chunk.step - kRegisterSteps));
    R runs;
#pragma unroll
    for (int r = 0; r < R::kCount; ++r) runs.run[r] = load_words<R::kBytes>(place(chunk.step, r));
    return runs.unpack();
  }

  FC_DEVICE auto at(const Chunk<L, Tier::global>& chunk) const {
    return R::template fetch<Reuse::likely>(chunk.first, data_).unpack();
  }

  FC_DEVICE auto at(const Chunk<L, Tier::revisited>& chunk) const { return R::fetch(chunk.first, data_).unpack(); }

  // Reads a chunk for the last time, and sends for the next tile's in its place. Memory then reads one group while it
  // writes another.
  template <Tier T>
  FC_DEVICE auto replace(const Chunk<L, T>& chunk, const Tile<L>& tile) {
    const auto fragment = at(chunk);
    const auto next = L::at_step(tile.next_first, chunk.step);
    if constexpr (T == Tier::registers) {
      if (tile.has_next) held_[chunk.step] = R::fetch(next, data_);
    } else if constexpr (T == Tier::shared) {
      if (tile.has_next) copy(next, chunk.step);
    }
    return fragment;
  }

 private:
  FC_DEVICE void fetch(const Tile<L>& tile) {
#pragma unroll
    for (int step = 0; step < kRegisterSteps; ++step) held_[step] = R::fetch(L::at_step(tile.first, step), data_);
    if constexpr (kSharedSteps > 0) {
#pragma unroll 1
      for (int step = 0; step < kSharedSteps; ++step) {
        if (tile.has_step(kRegisterSteps + step))
          copy(L::at_step(tile.first, kRegisterSteps + step), kRegisterSteps + step);
        if ((step + 1) % kStepsPerBatch == 0 || step + 1 == kSharedSteps) commit_copies();
      }
    }
  }

  template <int Pending = kBatches - 1>
  static FC_DEVICE void wait_for_batch(int batch) {
    if (Pending == 0 || batch + Pending == kBatches - 1) return wait_copies<Pending>();
    if constexpr (Pending > 0) wait_for_batch<Pending - 1>(batch);
  }

  static FC_DEVICE char* place(int step, int run) {
    const int index = ((step - kRegisterSteps) * R::kCount + run) * L::kThreads + thread_index();
    return shared_memory() + SharedOffset + index * R::kBytes;
  }

  FC_DEVICE void copy(const typename L::Point& first, int step) const {
#pragma unroll
    for (int r = 0; r < R::kCount; ++r) {
      if constexpr (R::kBytes < 4 || R::kEndsRaggedly) {
        if (R::kBytes < 4 || R::passes_end(first, r)) {
          store_words<R::kBytes>(place(step, r), R::fetch_run(first, data_, r));
          continue;
        }
      }
      if constexpr (R::kBytes >= 4) {
        const bool valid = R::has_any(first, r);
        copy_async<R::kBytes>(place(step, r), valid ? R::address(first, data_, r) : first_array(data_), valid);
      }
    }
  }

  typename A::Data data_;
  R held_[kRegisterSteps > 0 ? kRegisterSteps : 1];
};

// Keeps memory busy while a grid-resident block waits for the others, by starting on its next tile.
template <class A, int Steps, class L>
FC_DEVICE void prefetch_next(const Tile<L>& tile, typename A::Data data) {
  if (tile.has_next) prefetch_steps<A, L>(tile.next_first, data, 0, Steps);
}

}  // namespace fc
