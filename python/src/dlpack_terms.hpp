// What DLPack specifies only in prose, and how it spells fusechain's dtypes.
#pragma once

#include <cstdint>

#include <dlpack/dlpack.h>

#include <fusechain/dtype.hpp>

namespace fusechain::python::dlpack {

inline constexpr const char* kLegacyCapsule = "dltensor";
inline constexpr const char* kVersionedCapsule = "dltensor_versioned";
inline constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

/// The `stream` arguments of `__dlpack__` that are not handles.
inline constexpr std::intptr_t kUnordered = -1;
inline constexpr std::intptr_t kLegacyStream = 1;

constexpr DLDataType type_of(DType dtype) {
  return {detail::row_of(dtype).dlpack_code, static_cast<std::uint8_t>(8 * size_of(dtype)), 1};
}

inline bool is_gpu(const DLDevice& device) {
  return device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged;
}
inline bool is_host(const DLDevice& device) {
  return device.device_type == kDLCPU || device.device_type == kDLCUDAHost;
}

}  // namespace fusechain::python::dlpack
