#include "jit/progress.hpp"

#include <poll.h>
#include <unistd.h>

#include <mutex>
#include <optional>
#include <string>

#include <fmt/core.h>

#include "process/lifetime.hpp"

namespace fusechain::jit::progress {
namespace {

using Line = std::optional<Backlog::Count>;

struct State {
  std::uint64_t generation = 0;
  Backlog backlog;
  Line shown;
};

constinit process::Mutex mutex;

/// Needs `mutex`. The child of a fork starts afresh: the compiles, the waiters and the line are its parent's.
State& state() {
  static constinit State current;
  if (current.generation != process::generation()) current = {process::generation(), {}, {}};
  return current;
}

/// Writes to the right of the cursor, without wrapping, and puts the cursor back. So a line that the caller has begun
/// survives, and what it writes next covers ours.
std::string escapes_for(const Line& line) {
  if (!line) return "\033[K";
  return fmt::format("\0337\033[?7lfusechain: compiled {} of {} kernels\033[K\033[?7h\0338", line->done, line->total);
}

/// Needs `mutex`, and so must not wait for a terminal that is stopped.
void show(const Line& line) {
  if (line == state().shown || isatty(STDERR_FILENO) == 0) return;
  if (pollfd terminal{STDERR_FILENO, POLLOUT, 0}; poll(&terminal, 1, 0) != 1) return;
  const std::string bytes = escapes_for(line);
  if (write(STDERR_FILENO, bytes.data(), bytes.size()) > 0) state().shown = line;
}

/// Needs `mutex`.
void show_backlog() { show(process::exiting() ? std::nullopt : state().backlog.worth_showing(Backlog::Clock::now())); }

/// An exit does not unwind the threads that wait.
[[gnu::destructor]] void erase_at_exit() {
  const std::lock_guard lock(mutex);
  show(std::nullopt);
}

}  // namespace

void add_kernel() {
  const std::lock_guard lock(mutex);
  state().backlog.add_kernel();
}

void finish_kernel() {
  const std::lock_guard lock(mutex);
  state().backlog.finish_kernel();
}

void drop_kernel() {
  const std::lock_guard lock(mutex);
  state().backlog.drop_kernel();
}

Wait::Wait(Backlog::Clock::time_point since) : generation_(process::generation()) {
  const std::lock_guard lock(mutex);
  state().backlog.begin_wait(since);
}

Wait::~Wait() {
  if (generation_ != process::generation()) return;
  const std::lock_guard lock(mutex);
  state().backlog.end_wait(Backlog::Clock::now());
  show_backlog();
}

void refresh() {
  const std::lock_guard lock(mutex);
  show_backlog();
}

}  // namespace fusechain::jit::progress
