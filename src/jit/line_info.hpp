// A cubin's line information names files, but NVRTC's sources are strings. These give them files that a profiler finds.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "codegen/emit.hpp"
#include "jit/compiled_kernel.hpp"
#include "jit/nvrtc_library.hpp"

namespace fusechain::jit {

inline constexpr const char* kLineInfoOption = "--generate-line-info";

/// Where the files go. Empty if there is no cache folder, or line information cannot spell its path.
std::string source_folder_in(const std::string& cache_folder, std::string_view headers_digest);

/// Puts the sources and the headers into `folder`, unless they are there. Throws std::system_error.
void write_sources(const std::string& folder, std::span<const codegen::Source> sources,
                   std::span<const codegen::Header> headers);

/// As `compile`, with line information that names those files. If `folder` is empty, no such files exist.
CompiledKernel compile_with_line_info(const Nvrtc& nvrtc, const codegen::Source& source,
                                      std::span<const codegen::Header> headers, int arch, const std::string& folder);

}  // namespace fusechain::jit
