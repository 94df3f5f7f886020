#pragma once

#include <functional>

namespace fusechain {

/// Lets a thread end its own long calls, such as compiling and evaluating. While the scope lives, those call `check`
/// about every 50 ms, holding no lock, and whatever it throws ends the call. Everything stays usable afterwards.
class InterruptScope {
 public:
  /// Replaces the check of any enclosing scope, until this one ends.
  explicit InterruptScope(std::function<void()> check);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  std::function<void()> check_;
  const std::function<void()>* enclosing_;
};

}  // namespace fusechain
