#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/target.hpp>

namespace fusechain {

/// A GPU that the driver reports.
struct DeviceInfo {
  std::string name;                ///< such as "NVIDIA H100 80GB HBM3"
  Target target;                   ///< what to plan for, here or on another machine
  std::uint64_t memory_bytes = 0;  ///< in all, not what is free
};

/// What fusechain finds on this machine. Where a library is unusable, its version is empty and its problem says why.
struct Environment {
  std::string nvrtc_version;  ///< such as "13.0"
  std::string nvrtc_path;     ///< the library that was opened
  std::string nvrtc_problem;
  std::string driver_version;  ///< the newest CUDA that the driver supports, such as "13.0"
  std::string driver_problem;
  std::vector<DeviceInfo> devices;  ///< in the order of CUDA's ordinals
};

/// The release of the library, such as "0.1.0".
std::string_view version();

/// Looks for NVRTC, the driver and GPUs. This initialises CUDA.
Environment environment();

/// Whether programs can be launched. This initialises CUDA.
bool gpu_available();

/// Adds a folder in which to look for NVRTC, such as that of NVIDIA's Python wheel. It has no effect once NVRTC is
/// loaded.
void add_nvrtc_search_path(std::string_view folder);

}  // namespace fusechain
