// What the planner knows of each architecture.
#pragma once

#include <span>

#include <fusechain/target.hpp>

#include "plan/schedule/timings.hpp"

namespace fusechain::plan {

struct Gpu {
  Target card;  ///< the usual one
  int threads_per_sm;
  bool has_wgmma;
  bool overlaps_launches;
  const Timings& timings;
};

std::span<const Gpu> gpus();
/// The row of that architecture, or else a cautious one.
const Gpu& gpu_of(int arch);
inline const Timings& timings_of(const Target& target) { return gpu_of(target.arch).timings; }

/// Bytes per microsecond to and from device memory.
inline double memory_rate(const Target& target) { return timings_of(target).memory_bytes_per_us * target.sm_count; }

/// What a further launch of a plan adds.
inline double launch_microseconds(const Target& target) {
  return gpu_of(target.arch).overlaps_launches ? timings_of(target).overlapped_launch_us : timings_of(target).launch_us;
}

inline constexpr int kRegistersPerSm = 65536;
inline constexpr int kMostThreadRegisters = 255;

/// The driver keeps this much shared memory for each block.
inline constexpr int kReservedSharedBytes = 1024;
constexpr int shared_bytes_each(const Target& target, int blocks_per_sm) {
  return (target.shared_bytes_per_block + kReservedSharedBytes) / blocks_per_sm - kReservedSharedBytes;
}
constexpr int blocks_that_fit(const Target& target, int shared_bytes) {
  return (target.shared_bytes_per_block + kReservedSharedBytes) / (shared_bytes + kReservedSharedBytes);
}

}  // namespace fusechain::plan
