// What fusechain uses of the DLPack 1.x ABI, declared here so that building needs no DLPack header.
#pragma once

#include <cstdint>

namespace fusechain::python::dlpack {

inline constexpr std::uint32_t kMajorVersion = 1;

inline constexpr const char* kLegacyCapsule = "dltensor";
inline constexpr const char* kVersionedCapsule = "dltensor_versioned";
inline constexpr const char* kExchangeCapsule = "dlpack_exchange_api";

inline constexpr std::int32_t kCpu = 1;
inline constexpr std::int32_t kCuda = 2;
inline constexpr std::int32_t kCudaHost = 3;
inline constexpr std::int32_t kCudaManaged = 13;

inline constexpr std::uint64_t kReadOnly = 1;

/// The `stream` arguments of `__dlpack__` that are not handles.
inline constexpr std::intptr_t kUnordered = -1;
inline constexpr std::intptr_t kLegacyStream = 1;

enum class TypeCode : std::uint8_t {
  integer = 0,
  unsigned_integer = 1,
  floating = 2,
  bfloat = 4,
  complex = 5,
  boolean = 6
};

struct Version {
  std::uint32_t major = kMajorVersion;
  std::uint32_t minor = 0;
};

struct Device {
  std::int32_t type = 0;
  std::int32_t id = 0;
};

struct Type {
  TypeCode code{};
  std::uint8_t bits = 0;
  std::uint16_t lanes = 1;

  friend bool operator==(const Type&, const Type&) = default;
};

struct Tensor {
  void* data = nullptr;
  Device device;
  std::int32_t rank = 0;
  Type type;
  const std::int64_t* shape = nullptr;
  const std::int64_t* strides = nullptr;  ///< null for a contiguous tensor
  std::uint64_t byte_offset = 0;
};

struct LegacyTensor {
  Tensor tensor;
  void* owner = nullptr;
  void (*release)(LegacyTensor*) = nullptr;
};

struct VersionedTensor {
  Version version;
  void* owner = nullptr;
  void (*release)(VersionedTensor*) = nullptr;
  std::uint64_t flags = 0;
  Tensor tensor;
};

/// The table behind `__dlpack_c_exchange_api__`. Its functions return zero, or set a Python error.
struct ExchangeApi {
  Version version;
  const void* older_api;
  const void* allocate;
  const void* export_owning;
  const void* import_owning;
  int (*borrow)(void* object, Tensor* tensor);  ///< may be null
  int (*current_stream)(std::int32_t device_type, std::int32_t device_id, void** stream);
};

/// The DLPack spelling of each fusechain::DType, in the order of that enumeration.
inline constexpr Type kTypes[] = {
    {TypeCode::floating, 32}, {TypeCode::floating, 16}, {TypeCode::bfloat, 16}, {TypeCode::boolean, 8}};

}  // namespace fusechain::python::dlpack
