#pragma once

#include <cstdint>

#include "kernels/case.hpp"

namespace fusechain::test {

/// Tens of thousands of elements at most, or a few million.
enum class Size : std::uint8_t { emulator, gpu };

/// A valid chain with shapes, strides, dtypes and options, all decided by `seed`.
Case random_case(std::uint64_t seed, Size size);

}  // namespace fusechain::test
