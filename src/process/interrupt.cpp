#include "process/interrupt.hpp"

#include <ctime>
#include <utility>

#include <fusechain/interrupt.hpp>

namespace fusechain {
namespace {

thread_local const std::function<void()>* current_check = nullptr;
thread_local std::chrono::nanoseconds next_check{};

/// Several times cheaper than steady_clock, and good to a few milliseconds.
std::chrono::nanoseconds coarse_now() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return std::chrono::seconds(now.tv_sec) + std::chrono::nanoseconds(now.tv_nsec);
}

}  // namespace

InterruptScope::InterruptScope(std::function<void()> check)
    : check_(std::move(check)), enclosing_(std::exchange(current_check, &check_)) {}

InterruptScope::~InterruptScope() { current_check = enclosing_; }

void process::check_interrupt() {
  if (current_check == nullptr || coarse_now() < next_check) return;
  if (*current_check) (*current_check)();
  next_check = coarse_now() + kInterruptInterval;
}

}  // namespace fusechain
