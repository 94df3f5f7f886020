#pragma once

#include <span>
#include <string>
#include <vector>

#include "codegen/emit.hpp"
#include "jit/compiled_kernel.hpp"
#include "jit/nvrtc_library.hpp"

namespace fusechain::jit {

/// Everything NVRTC is told besides source and headers. `arch` is as in Target.
std::vector<std::string> compile_options(NvrtcVersion version, int arch);

/// Compiles to PTX and cubin, without touching the driver. Any number of threads may compile at once.
CompiledKernel compile(const Nvrtc& nvrtc, const codegen::Source& source, std::span<const codegen::Header> headers,
                       int arch, std::span<const std::string> more_options = {});

}  // namespace fusechain::jit
