// The process's backlog of compiles, shown as one line if standard error is a terminal. The threads that wait draw it,
// and the last to leave erases it, so it is gone whenever the caller's own code runs.
#pragma once

#include <cstdint>

#include "jit/backlog.hpp"

namespace fusechain::jit::progress {

void add_kernel();
void finish_kernel();
void drop_kernel();

/// Marks a caller as held up by compiles.
class Wait {
 public:
  explicit Wait(Backlog::Clock::time_point since = Backlog::Clock::now());
  Wait(const Wait&) = delete;
  Wait& operator=(const Wait&) = delete;
  ~Wait();

 private:
  std::uint64_t generation_;  ///< a child of this process does not count it
};

/// Brings the line up to date.
void refresh();

}  // namespace fusechain::jit::progress
