// What DLPack specifies only in prose, and how it spells fusechain's dtypes.
#pragma once

#include <cstdint>

#include <dlpack/dlpack.h>

namespace fusechain::python::dlpack {

inline constexpr const char* kLegacyCapsule = "dltensor";
inline constexpr const char* kVersionedCapsule = "dltensor_versioned";
inline constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

/// The `stream` arguments of `__dlpack__` that are not handles.
inline constexpr std::intptr_t kUnordered = -1;
inline constexpr std::intptr_t kLegacyStream = 1;

/// In the order of fusechain::DType.
inline constexpr DLDataType kTypes[] = {{kDLFloat, 32, 1}, {kDLFloat, 16, 1}, {kDLBfloat, 16, 1}, {kDLBool, 8, 1}};

inline bool is_gpu(const DLDevice& device) {
  return device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
}
inline bool is_host(const DLDevice& device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
}

}  // namespace fusechain::python::dlpack
