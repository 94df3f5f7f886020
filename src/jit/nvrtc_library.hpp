// Finds and opens NVRTC at run time. What is needed of nvrtc.h is declared here, so building needs no CUDA toolkit;
// a test holds the declarations against the real header.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

struct _nvrtcProgram;  // NOLINT(readability-identifier-naming): NVRTC's own name

// Member, symbol, parameters. Each returns an nvrtcResult, which is zero for success.
// clang-format off
#define FUSECHAIN_NVRTC_FUNCTIONS(X)                                                                       \
  X(get_version,         nvrtcVersion,              (int*, int*))                                          \
  X(get_arch_count,      nvrtcGetNumSupportedArchs, (int*))                                                \
  X(get_archs,           nvrtcGetSupportedArchs,    (int*))                                                \
  X(create_program,      nvrtcCreateProgram,        (_nvrtcProgram**, const char*, const char*, int,       \
                                                     const char* const*, const char* const*))              \
  X(destroy_program,     nvrtcDestroyProgram,       (_nvrtcProgram**))                                     \
  X(compile_program,     nvrtcCompileProgram,       (_nvrtcProgram*, int, const char* const*))             \
  X(get_log_size,        nvrtcGetProgramLogSize,    (_nvrtcProgram*, std::size_t*))                        \
  X(get_log,             nvrtcGetProgramLog,        (_nvrtcProgram*, char*))                               \
  X(get_ptx_size,        nvrtcGetPTXSize,           (_nvrtcProgram*, std::size_t*))                        \
  X(get_ptx,             nvrtcGetPTX,               (_nvrtcProgram*, char*))                               \
  X(get_cubin_size,      nvrtcGetCUBINSize,         (_nvrtcProgram*, std::size_t*))                        \
  X(get_cubin,           nvrtcGetCUBIN,             (_nvrtcProgram*, char*))
// clang-format on

namespace fusechain::jit {

struct NvrtcVersion {
  int major = 0;
  int minor = 0;

  [[nodiscard]] bool at_least(int other_major, int other_minor) const {
    return major != other_major ? major > other_major : minor >= other_minor;
  }
};

/// Such as "13.0".
std::string to_string(NvrtcVersion version);

struct Nvrtc {
#define FUSECHAIN_DECLARE(member, symbol, parameters) int(*member) parameters = nullptr;  // NOLINT(*-parentheses)
  FUSECHAIN_NVRTC_FUNCTIONS(FUSECHAIN_DECLARE)
#undef FUSECHAIN_DECLARE
  const char* (*error_string)(int) = nullptr;
  /// nvrtcSetFlowCallback, which older releases lack.
  int (*set_flow_callback)(_nvrtcProgram*, int (*)(void*, void*), void*) = nullptr;

  std::string path;
  NvrtcVersion version;
  std::vector<int> archs;  ///< that it compiles for, ascending
};

/// Opens the first usable library among `candidates`, for good. Throws CompileError, saying why each was refused.
Nvrtc open_nvrtc(const std::vector<std::string>& candidates);

/// The files to try, best first: only $FUSECHAIN_NVRTC if that is set; else those in added folders, in $CUDA_HOME and
/// $CUDA_PATH, on the loader's path, in the toolkit seen at build time and in /usr/local/cuda.
std::vector<std::string> nvrtc_candidates();

void add_nvrtc_folder(std::string folder);

/// The process's NVRTC, opened on first use. A failure is not remembered, so adding a folder can mend it.
const Nvrtc& nvrtc();

}  // namespace fusechain::jit
