// Holds the library's own declarations of the Driver API against NVIDIA's headers, where those are installed.

#include "runtime/driver_api.hpp"

#include "support/catch.hpp"

#if __has_include(<cudaTypedefs.h>)
#include <cudaTypedefs.h>

#include <cstddef>
#include <type_traits>

namespace fusechain::runtime::cu {
namespace {

/// How the library spells one of NVIDIA's types.
template <class T>
struct Ours {
  using Type = std::conditional_t<std::is_enum_v<T>, Enum, T>;
};
template <class T>
struct Ours<T*> {
  using Type = typename Ours<T>::Type*;
};
template <class T>
struct Ours<const T> {
  using Type = const typename Ours<T>::Type;
};
template <>
struct Ours<CUlaunchConfig> {
  using Type = LaunchConfig;
};
template <>
struct Ours<CUtensorMap> {
  using Type = TensorMap;
};
template <>
struct Ours<CUexecAffinityParam> {
  using Type = Affinity;
};
#if CUDA_VERSION >= 13000
template <>
struct Ours<CUdevResource> {
  using Type = Resource;
};
#endif
template <class Return, class... Parameters>
struct Ours<Return(Parameters...)> {
  using Type = typename Ours<Return>::Type(typename Ours<Parameters>::Type...);
};

#define CHECK_SIGNATURE(member, symbol, version, parameters) \
  static_assert(std::is_same_v<Ours<PFN_##symbol##_v##version>::Type, decltype(Api::member)>);
FUSECHAIN_DRIVER_FUNCTIONS(CHECK_SIGNATURE)
static_assert(std::is_same_v<Ours<PFN_cuGetProcAddress_v12000>::Type, GetProcAddress>);

#if CUDA_VERSION >= 13000
FUSECHAIN_OPTIONAL_DRIVER_FUNCTIONS(CHECK_SIGNATURE)
static_assert(kResourceSms == CU_DEV_RESOURCE_TYPE_SM && sizeof(Resource) == sizeof(CUdevResource_v1));
static_assert(offsetof(Resource, sm_count) == offsetof(CUdevResource, sm.smCount));
static_assert(offsetof(Resource, coscheduled_sms) == offsetof(CUdevResource, sm.smCoscheduledAlignment));
#endif
static_assert(kAffinitySmCount == CU_EXEC_AFFINITY_TYPE_SM_COUNT && sizeof(Affinity) == sizeof(CUexecAffinityParam));
static_assert(offsetof(Affinity, sm_count) == offsetof(CUexecAffinityParam, param.smCount.val));

static_assert(sizeof(TensorMap) == sizeof(CUtensorMap) && alignof(TensorMap) >= alignof(CUtensorMap));
static_assert(sizeof(LaunchAttribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(LaunchAttribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(sizeof(LaunchConfig) == sizeof(CUlaunchConfig));
static_assert(offsetof(LaunchConfig, block) == offsetof(CUlaunchConfig, blockDimX));
static_assert(offsetof(LaunchConfig, shared_bytes) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(LaunchConfig, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(LaunchConfig, attributes) == offsetof(CUlaunchConfig, attrs));
static_assert(offsetof(LaunchConfig, attribute_count) == offsetof(CUlaunchConfig, numAttrs));

}  // namespace

TEST_CASE("the driver's constants are those of cuda.h") {
  CHECK(kSuccess == CUDA_SUCCESS);
  CHECK(kDeviceMaxThreadsPerBlock == CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  CHECK(kDeviceSmCount == CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  CHECK(kDeviceL2Bytes == CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  CHECK(kDeviceMajor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  CHECK(kDeviceMinor == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  CHECK(kDeviceSharedBytesOptIn == CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  CHECK(kFunctionMaxDynamicSharedBytes == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
  CHECK(kFunctionAllowNonPortableCluster == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED);
  CHECK(kLaunchCooperative == CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
  CHECK(kLaunchProgrammaticSerialization == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION);
  CHECK(kLaunchClusterDimension == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION);
  CHECK(kCaptureStatusNone == CU_STREAM_CAPTURE_STATUS_NONE);
  CHECK(kCaptureStatusActive == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  CHECK(kCaptureModeRelaxed == CU_STREAM_CAPTURE_MODE_RELAXED);
  CHECK(kUserObjectNoDestructorSync == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  CHECK(kGraphUserObjectMove == CU_GRAPH_USER_OBJECT_MOVE);
  CHECK(kMapUint8 == CU_TENSOR_MAP_DATA_TYPE_UINT8);
  CHECK(kMapUint16 == CU_TENSOR_MAP_DATA_TYPE_UINT16);
  CHECK(kMapUint32 == CU_TENSOR_MAP_DATA_TYPE_UINT32);
  CHECK(kMapTfloat32 == CU_TENSOR_MAP_DATA_TYPE_TFLOAT32);
  CHECK(kMapInterleaveNone == CU_TENSOR_MAP_INTERLEAVE_NONE);
  CHECK(kMapSwizzle128 == CU_TENSOR_MAP_SWIZZLE_128B);
  CHECK(kMapL2Promotion256 == CU_TENSOR_MAP_L2_PROMOTION_L2_256B);
  CHECK(kMapFillZero == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  CHECK(kLastDefaultStream == reinterpret_cast<std::uintptr_t>(CU_STREAM_PER_THREAD));
  CHECK(kProcAddressLegacyStream == CU_GET_PROC_ADDRESS_LEGACY_STREAM);
}

}  // namespace fusechain::runtime::cu
#endif
