// What a source hands to the stages: one block's share of the dimensions, walked in chunks.
#pragma once

#include "fusechain/core/layout.cuh"

namespace fc {

// Where a step's resident inputs wait between stages: the first steps in registers, the next in shared memory, and
// the rest nowhere but in L2, where a later stage revisits them.
enum class Tier { registers, shared, global, revisited };

// The defaults of a generated shape.
struct ShapeDefaults {
  using Index = int;
  static constexpr int kRegisterSteps = 0;
  static constexpr int kSharedSteps = 0;
  // The dimensions, if any, along which blocks merge their statistics.
  static constexpr Dims kAcross = 0;
  // How many crews run the stages, and how far apart their scratch memories lie.
  static constexpr int kCrews = 1;
  static constexpr int kCrewBytes = 0;
};

template <class L>
FC_DEVICE char* crew_memory() {
  return shared_memory() + L::crew() * L::Shape::kCrewBytes;
}

// The elements that one thread handles in one step.
template <class L, Tier T>
struct Chunk {
  typename L::Point first;
  int step;
};

// As a chunk, a tile is its own first step, which serves for values that are the same in every step.
template <class L>
struct Tile : Chunk<L, Tier::global> {
  static constexpr int kRegisterSteps = L::Shape::kRegisterSteps;
  static constexpr int kHeldSteps = kRegisterSteps + L::Shape::kSharedSteps;

  typename L::Point block;

  // In a grid-resident stream, a block takes one tile after another, and in a sliced one its slices.
  typename L::Point next_first{};
  bool has_next = false;
  bool is_first = true;
  bool peers_started = false;

  FC_DEVICE explicit Tile(const typename L::Point& block, int slice = 0)
      : Chunk<L, Tier::global>{L::first_of(L::origin_of(block), thread_index(), slice), 0}, block(block) {}

  template <Tier T>
  FC_DEVICE Chunk<L, T> chunk(int step) const {
    return {L::at_step(this->first, step), step};
  }

  // Rolled loops leave out the steps that it has not.
  FC_DEVICE bool has_step(int step) const {
    if constexpr (L::kStepsVary) return step < L::end_step(block);
    return true;
  }

  // For a stage that reads no resident input: one rolled loop.
  template <class Body>
  FC_DEVICE void for_each_step(Body body) const {
    walk<Tier::global, 0, L::kSteps>(body);
  }

  template <class Body>
  FC_DEVICE void for_each_held_step(Body body) const {
    walk<Tier::registers, 0, kRegisterSteps>(body);
    walk<Tier::shared, kRegisterSteps, kHeldSteps>(body);
    walk<Tier::global, kHeldSteps, L::kSteps>(body);
  }

  // For a later stage: what was read last is the likeliest to be still in L2.
  template <class Body>
  FC_DEVICE void for_each_held_step_again(Body body) const {
    walk<Tier::revisited, kHeldSteps, L::kSteps>(body);
    walk<Tier::registers, 0, kRegisterSteps>(body);
    walk<Tier::shared, kRegisterSteps, kHeldSteps>(body);
  }

 private:
  template <Tier T, int Begin, int End, class Body>
  FC_DEVICE void walk(Body& body) const {
    if constexpr (Begin < End && T == Tier::registers) {
#pragma unroll
      for (int step = Begin; step < End; ++step) body(chunk<T>(step));
    } else if constexpr (Begin < End) {
      int end = End;
      if constexpr (L::kStepsVary) end = L::end_step(block) < End ? L::end_step(block) : End;
#pragma unroll 1
      for (int step = Begin; step < end; ++step) body(chunk<T>(T == Tier::revisited ? Begin + end - 1 - step : step));
    }
  }
};

}  // namespace fc
