#pragma once

#include <cstdint>
#include <string>

namespace fusechain {

/// Values of a varying extent: the multiples of `step` from `least` to `most`.
struct ExtentRange {
  std::string name;
  std::int64_t least = 1;
  std::int64_t most = 1;
  std::int64_t step = 1;
};

/// A varying extent of a program, with the values that its kernels serve. Those of them that leave rows aligned may
/// have a faster plan.
struct ExtentInfo {
  ExtentRange range;
  std::int64_t value = 0;  ///< in this program
  std::string fixed_by;    ///< the operator, if any, that cannot take it at launch, so that each value compiles
};

}  // namespace fusechain
