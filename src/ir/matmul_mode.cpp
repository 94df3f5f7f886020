#include <fusechain/matmul_mode.hpp>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain {

std::string_view to_string(MatmulMode mode) {
  switch (mode) {
    case MatmulMode::split: return "split";
    case MatmulMode::tf32: return "tf32";
    case MatmulMode::fma: return "fma";
  }
  throw InputError(fmt::format("{} is not a matmul mode", static_cast<int>(mode)));
}

MatmulMode parse_matmul_mode(std::string_view name) {
  for (const MatmulMode mode : {MatmulMode::split, MatmulMode::tf32, MatmulMode::fma}) {
    if (name == to_string(mode)) return mode;
  }
  throw InputError(fmt::format("unknown matmul mode '{}': expected split, tf32 or fma", name));
}

}  // namespace fusechain
