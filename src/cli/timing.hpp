#pragma once

#include <cstdint>

#include <fusechain/program.hpp>

#include "cli/device_call.hpp"

namespace fusechain::cli {

/// The device time of a program, and of a copy that moves as many bytes.
struct Timing {
  int repeats = 0;
  int launches = 0;
  std::int64_t bytes = 0;  ///< the least traffic: each input read once, and each result written once
  std::int64_t flops = 0;  ///< of the products
  double milliseconds = 0;
  double copy_milliseconds = 0;
};

/// Takes the median of `repeats` calls after a warm-up, emptying L2 before each.
Timing measure(const Program& program, const DeviceCall& call, int repeats);

}  // namespace fusechain::cli
