#pragma once

#include <cstdint>
#include <string>

namespace fusechain {

/// What a Runtime's cache has done, counted in kernels.
struct CacheCounters {
  std::uint64_t memory_hits = 0;  ///< found in memory
  std::uint64_t disk_hits = 0;    ///< found on disk
  std::uint64_t misses = 0;       ///< found in neither
  std::uint64_t compiled = 0;     ///< the misses that then compiled without error
  double compile_seconds = 0;     ///< summed over threads
};

/// What a Runtime's cache holds and may hold, on disk and in memory. An entry is one kernel.
struct CacheStats {
  std::string directory;  ///< empty where there is no disk cache
  std::uint64_t disk_entries = 0;
  std::uint64_t disk_bytes = 0;
  std::uint64_t disk_limit_bytes = 0;
  std::uint64_t memory_entries = 0;
  std::uint64_t memory_bytes = 0;
  std::uint64_t memory_limit_bytes = 0;
  std::string disk_problem{};  ///< why the directory cannot be read, and so counts as holding nothing; else empty
};

}  // namespace fusechain
