#pragma once

#include <cstdlib>
#include <string_view>

#include <fusechain/matmul_mode.hpp>

namespace fusechain::chain {

/// The mode that a product gets when it asks for `wanted`. As in cuBLAS and cuDNN, NVIDIA_TF32_OVERRIDE=0 forbids tf32.
inline MatmulMode permitted(MatmulMode wanted) {
  const char* setting = std::getenv("NVIDIA_TF32_OVERRIDE");
  const bool forbidden = wanted == MatmulMode::tf32 && setting != nullptr && std::string_view(setting) == "0";
  return forbidden ? MatmulMode::split : wanted;
}

}  // namespace fusechain::chain
