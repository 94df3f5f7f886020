#pragma once

#include <chrono>
#include <optional>

namespace fusechain::jit {

/// Counts the kernels of a burst of compiles, and how long it has held callers up. Waits that follow each other closely
/// are one burst, as those of a model's first call are.
class Backlog {
 public:
  using Clock = std::chrono::steady_clock;

  struct Count {
    int done = 0;
    int total = 0;

    friend bool operator==(const Count&, const Count&) = default;
  };

  void add_kernel() { ++count_.total; }
  void finish_kernel() { ++count_.done; }
  /// For one that nobody wants any more.
  void drop_kernel() { --count_.total; }

  void begin_wait(Clock::time_point now);
  void end_wait(Clock::time_point now);

  /// Nothing unless someone is waiting, and the burst's waits add up to more than two seconds.
  [[nodiscard]] std::optional<Count> worth_showing(Clock::time_point now) const;

 private:
  Count count_;
  int waiters_ = 0;
  Clock::time_point since_;   ///< when there began to be waiters, or none
  Clock::duration waited_{};  ///< before `since_`; waits that overlap count once
};

}  // namespace fusechain::jit
