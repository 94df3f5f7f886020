#pragma once

#include <string>

#include <fusechain/matmul_mode.hpp>
#include <fusechain/target.hpp>

namespace fusechain::plan {

/// The alignment, in bytes, that `Options::aligned` promises.
inline constexpr int kVectorBytes = 16;

struct Options {
  Target target;
  MatmulMode matmul = MatmulMode::split;
  /// Whether every input and output starts at a multiple of kVectorBytes, and not just of its element size.
  bool aligned = true;
  /// Whether launches may need all their blocks, or a whole cluster, to be resident at once.
  bool co_resident = true;
  /// Words, separated by spaces: see schedule/words.hpp.
  std::string schedule;
};

}  // namespace fusechain::plan
