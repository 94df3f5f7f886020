#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace fusechain {

/// What the planner knows of a GPU. The defaults are an H100 SXM.
struct Target {
  int arch = 90;                                   ///< ten times the compute capability
  int sm_count = 132;                              ///< streaming multiprocessors
  int max_threads_per_block = 1024;                ///< the same on every real GPU so far
  int shared_bytes_per_block = 227 * 1024;         ///< an SM has 1 KiB more
  int max_cluster_size = 16;                       ///< 1 where there are no clusters
  std::int64_t l2_bytes = std::int64_t{50} << 20;  ///< the size of the L2 cache

  /// The usual data-centre card of an architecture such as "sm_80".
  static Target named(std::string_view arch);

  friend bool operator==(const Target&, const Target&) = default;
};

/// The architecture's name, such as "sm_90".
std::string to_string(const Target& target);

}  // namespace fusechain
