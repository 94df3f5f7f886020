// What fusechain uses of the CUDA Driver API, declared here so that building needs no CUDA toolkit. A test holds every
// type, constant and signature against cuda.h and cudaTypedefs.h.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

struct CUctx_st;
struct CUevent_st;
struct CUfunc_st;
struct CUgraph_st;
struct CUgraphNode_st;
struct CUmod_st;
struct CUstream_st;
struct CUuserObject_st;

namespace fusechain::runtime::cu {

using Context = CUctx_st*;
using Event = CUevent_st*;
using Function = CUfunc_st*;
using Graph = CUgraph_st*;
using GraphNode = CUgraphNode_st*;
using Module = CUmod_st*;
using Stream = CUstream_st*;
using UserObject = CUuserObject_st*;

using Address = unsigned long long;
using Device = int;
using Result = int;
using Enum = int;  ///< any of the driver's enumerations

inline constexpr Result kSuccess = 0;

inline constexpr Enum kDeviceMaxThreadsPerBlock = 1;
inline constexpr Enum kDeviceSmCount = 16;
inline constexpr Enum kDeviceL2Bytes = 38;
inline constexpr Enum kDeviceMajor = 75;
inline constexpr Enum kDeviceMinor = 76;
inline constexpr Enum kDeviceSharedBytesOptIn = 97;

inline constexpr Enum kAffinitySmCount = 0;
inline constexpr Enum kResourceSms = 1;

inline constexpr Enum kFunctionMaxDynamicSharedBytes = 8;
inline constexpr Enum kFunctionAllowNonPortableCluster = 14;

inline constexpr Enum kLaunchCooperative = 2;
inline constexpr Enum kLaunchProgrammaticSerialization = 6;
inline constexpr Enum kLaunchClusterDimension = 4;

inline constexpr Enum kCaptureStatusNone = 0;
inline constexpr Enum kCaptureStatusActive = 1;
inline constexpr Enum kCaptureModeRelaxed = 2;
inline constexpr unsigned kUserObjectNoDestructorSync = 1;
inline constexpr unsigned kGraphUserObjectMove = 1;

inline constexpr Enum kMapUint8 = 0;
inline constexpr Enum kMapUint16 = 1;
inline constexpr Enum kMapUint32 = 2;
inline constexpr Enum kMapTfloat32 = 11;
inline constexpr Enum kMapInterleaveNone = 0;
inline constexpr Enum kMapSwizzle128 = 3;
inline constexpr Enum kMapL2Promotion256 = 3;
inline constexpr Enum kMapFillZero = 0;

/// Handles up to this one (null, legacy, per-thread) name a default stream of whichever context is current.
inline constexpr std::uintptr_t kLastDefaultStream = 2;
/// Makes a null stream mean the legacy default stream.
inline constexpr std::uint64_t kProcAddressLegacyStream = 1;

struct LaunchAttribute {
  Enum id;
  alignas(8) std::array<unsigned, 16> value;
};

struct LaunchConfig {
  std::array<unsigned, 3> grid;
  std::array<unsigned, 3> block;
  unsigned shared_bytes;
  Stream stream;
  LaunchAttribute* attributes;
  unsigned attribute_count;
};

struct Affinity {
  Enum type;
  unsigned sm_count;
};

struct Resource {
  Enum type;
  std::array<unsigned char, 92> internal;
  unsigned sm_count;
  unsigned smallest_partition;
  unsigned coscheduled_sms;  ///< the size of the groups that can share a cluster; left alone by older drivers
  std::array<unsigned char, 36> reserved;
};

struct alignas(128) TensorMap {
  std::array<std::uint64_t, 16> opaque;
};

/// cuGetProcAddress, as of CUDA 12.0.
using GetProcAddress = Result (*)(const char*, void**, int, std::uint64_t, Enum*);

// Member, symbol, the CUDA version that gave the symbol these parameters, parameters. Each returns a Result.
// clang-format off
#define FUSECHAIN_DRIVER_FUNCTIONS(X)                                                                                  \
  X(init,                   cuInit,                              2000, (unsigned))                                     \
  X(get_version,            cuDriverGetVersion,                  2020, (int*))                                         \
  X(get_error_name,         cuGetErrorName,                      6000, (Result, const char**))                         \
  X(get_error_string,       cuGetErrorString,                    6000, (Result, const char**))                         \
  X(device_count,           cuDeviceGetCount,                    2000, (int*))                                         \
  X(device_get,             cuDeviceGet,                         2000, (Device*, int))                                 \
  X(device_name,            cuDeviceGetName,                     2000, (char*, int, Device))                           \
  X(device_attribute,       cuDeviceGetAttribute,                2000, (int*, Enum, Device))                           \
  X(device_memory,          cuDeviceTotalMem,                    3020, (std::size_t*, Device))                         \
  X(primary_context_retain, cuDevicePrimaryCtxRetain,            7000, (Context*, Device))                             \
  X(context_current,        cuCtxGetCurrent,                     4000, (Context*))                                     \
  X(context_push,           cuCtxPushCurrent,                    4000, (Context))                                      \
  X(context_pop,            cuCtxPopCurrent,                     4000, (Context*))                                     \
  X(context_device,         cuCtxGetDevice,                      2000, (Device*))                                      \
  X(context_id,             cuCtxGetId,                         12000, (Context, unsigned long long*))                 \
  X(stream_context,         cuStreamGetCtx,                      9020, (Stream, Context*))                             \
  X(stream_id,              cuStreamGetId,                      12000, (Stream, unsigned long long*))                  \
  X(stream_synchronize,     cuStreamSynchronize,                 2000, (Stream))                                       \
  X(stream_capture_info,    cuStreamGetCaptureInfo,             11030, (Stream, Enum*, std::uint64_t*, Graph*,         \
                                                                        const GraphNode**, std::size_t*))              \
  X(exchange_capture_mode,  cuThreadExchangeStreamCaptureMode,  10010, (Enum*))                                        \
  X(user_object_create,     cuUserObjectCreate,                 11030, (UserObject*, void*, void (*)(void*), unsigned, \
                                                                        unsigned))                                     \
  X(user_object_release,    cuUserObjectRelease,                11030, (UserObject, unsigned))                         \
  X(graph_retain_object,    cuGraphRetainUserObject,            11030, (Graph, UserObject, unsigned, unsigned))        \
  X(module_load,            cuModuleLoadData,                    2000, (Module*, const void*))                         \
  X(module_unload,          cuModuleUnload,                      2000, (Module))                                       \
  X(module_function,        cuModuleGetFunction,                 2000, (Function*, Module, const char*))               \
  X(function_set_attribute, cuFuncSetAttribute,                  9000, (Function, Enum, int))                          \
  X(max_active_clusters,    cuOccupancyMaxActiveClusters,       11070, (int*, Function, const LaunchConfig*))          \
  X(max_active_blocks,      cuOccupancyMaxActiveBlocksPerMultiprocessor, 6050, (int*, Function, int, std::size_t))     \
  X(launch_kernel,          cuLaunchKernelEx,                   11060, (const LaunchConfig*, Function, void**, void**))\
  X(encode_tensor_map,      cuTensorMapEncodeTiled,             12000, (TensorMap*, Enum, std::uint32_t, void*,        \
                                                                        const std::uint64_t*, const std::uint64_t*,    \
                                                                        const std::uint32_t*, const std::uint32_t*,    \
                                                                        Enum, Enum, Enum, Enum))                       \
  X(encode_im2col_map,      cuTensorMapEncodeIm2col,            12000, (TensorMap*, Enum, std::uint32_t, void*,        \
                                                                        const std::uint64_t*, const std::uint64_t*,    \
                                                                        const int*, const int*, std::uint32_t,         \
                                                                        std::uint32_t, const std::uint32_t*,           \
                                                                        Enum, Enum, Enum, Enum))                       \
  X(allocate,               cuMemAlloc,                          3020, (Address*, std::size_t))                        \
  X(free,                   cuMemFree,                           3020, (Address))                                      \
  X(fill,                   cuMemsetD8Async,                     3020, (Address, unsigned char, std::size_t, Stream))  \
  X(copy_to_device,         cuMemcpyHtoDAsync,                   3020, (Address, const void*, std::size_t, Stream))    \
  X(copy_to_host,           cuMemcpyDtoHAsync,                   3020, (void*, Address, std::size_t, Stream))          \
  X(copy_on_device,         cuMemcpyDtoDAsync,                   3020, (Address, Address, std::size_t, Stream))        \
  X(event_create,           cuEventCreate,                       2000, (Event*, unsigned))                             \
  X(event_destroy,          cuEventDestroy,                      4000, (Event))                                        \
  X(event_record,           cuEventRecord,                       2000, (Event, Stream))                                \
  X(event_synchronize,      cuEventSynchronize,                  2000, (Event))                                        \
  X(event_elapsed,          cuEventElapsedTime,                  2000, (float*, Event, Event))

// These are null where the driver lacks them.
#define FUSECHAIN_OPTIONAL_DRIVER_FUNCTIONS(X)                                                                         \
  X(context_affinity,       cuCtxGetExecAffinity,               11040, (Affinity*, Enum))                              \
  X(context_resource,       cuCtxGetDevResource,                12040, (Context, Resource*, Enum))
// clang-format on

struct Api {
#define FUSECHAIN_DECLARE(member, symbol, version, parameters) \
  Result(*member) parameters = nullptr;  // NOLINT(*-parentheses)
  FUSECHAIN_DRIVER_FUNCTIONS(FUSECHAIN_DECLARE)
  FUSECHAIN_OPTIONAL_DRIVER_FUNCTIONS(FUSECHAIN_DECLARE)
#undef FUSECHAIN_DECLARE
};

}  // namespace fusechain::runtime::cu
