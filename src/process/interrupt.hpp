#pragma once

#include <chrono>

namespace fusechain::process {

inline constexpr std::chrono::milliseconds kInterruptInterval{50};

/// Runs the check of the thread's InterruptScope, if it has one and that is due, and so may throw anything. Cheap
/// enough for an inner loop. The caller must hold no lock.
void check_interrupt();

}  // namespace fusechain::process
