// The file through which the runner hands a plan to the machine: a Job, its Steps, then the image of device memory,
// which the machine updates in place.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "emulator/twins/instructions.hpp"

namespace emu {

/// Fills whatever a kernel may not rely on. It makes a NaN of every floating type.
inline constexpr int kGarbageByte = 0xFF;
/// Device allocations start at a multiple of this.
inline constexpr std::size_t kAllocationAlignment = 256;

/// A buffer's place in the memory image. Kernels see it at an address congruent to `offset` modulo
/// kAllocationAlignment.
struct Range {
  std::size_t offset = 0;
  std::size_t bytes = 0;

  friend bool operator==(const Range&, const Range&) = default;
};

struct Argument {
  Range buffer;                ///< what a pointer or tensor map refers to
  std::size_t map_offset = 0;  ///< from the buffer's start to the tensor map's base
  Parameter value{};           ///< complete but for addresses
};

struct Geometry {
  int blocks = 0;
  int threads = 0;
  int cluster_size = 1;
  int shared_bytes = 0;
  bool cooperative = false;
};

/// Zeroes a range, then launches a kernel if it has blocks.
struct Step {
  Range zero;
  std::array<char, 1024> library{};
  std::array<char, 64> symbol{};  ///< of a Kernel
  Geometry geometry;
  int blocks_per_sm = 0;  ///< how many must fit on an SM at once
  std::size_t argument_count = 0;
  std::array<Argument, 64> arguments;
};

struct Job {
  std::uint64_t seed = 0;  ///< decides the order in which threads run
  std::size_t step_count = 0;
};

}  // namespace emu
