#pragma once

#include <cstddef>
#include <string>

namespace fusechain::jit {

struct CompiledKernel {
  std::string entry;     ///< the name of the extern "C" kernel
  std::string compiler;  ///< such as "NVRTC 13.0"
  std::string source;
  std::string log;  ///< includes what ptxas says of registers, spills and stack frame
  std::string ptx;
  std::string cubin;

  [[nodiscard]] std::size_t bytes() const { return source.size() + log.size() + ptx.size() + cubin.size(); }
};

}  // namespace fusechain::jit
