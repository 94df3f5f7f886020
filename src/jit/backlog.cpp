#include "jit/backlog.hpp"

namespace fusechain::jit {
namespace {

constexpr std::chrono::seconds kPatience{2};
/// Long enough to span the tracing and planning between a model's compiles.
constexpr std::chrono::seconds kLongestPause{5};

}  // namespace

void Backlog::begin_wait(Clock::time_point now) {
  if (waiters_++ > 0) return;
  if (now - since_ > kLongestPause) {
    count_ = {.done = 0, .total = count_.total - count_.done};
    waited_ = {};
  }
  since_ = now;
}

void Backlog::end_wait(Clock::time_point now) {
  if (--waiters_ > 0) return;
  waited_ += now - since_;
  since_ = now;
}

std::optional<Backlog::Count> Backlog::worth_showing(Clock::time_point now) const {
  if (waiters_ == 0 || waited_ + (now - since_) <= kPatience) return std::nullopt;
  return count_;
}

}  // namespace fusechain::jit
