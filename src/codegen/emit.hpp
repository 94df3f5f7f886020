#pragma once

#include <span>
#include <string>
#include <string_view>

#include "plan/plan.hpp"

namespace fusechain::codegen {

struct Source {
  std::string entry;  ///< the name of the extern "C" kernel
  std::string text;   ///< C++20; includes only templates, and holds none of the user's names
};

Source emit(const plan::Launch& launch);

struct Header {
  std::string_view path;  ///< as sources include it, such as "fusechain/core/tile.cuh"
  std::string_view text;
};

/// Every file under templates/, embedded at build time.
std::span<const Header> templates();

}  // namespace fusechain::codegen
