#pragma once

#include <array>
#include <cstddef>

namespace emu {

/// A stack and a place to resume, with switches that AddressSanitizer follows and that make no system call.
class Fiber {
 public:
  /// Stands for the stack that the program started on.
  Fiber() = default;
  /// A new stack, on which the first switch calls `body`. That never returns, and the stack is never freed.
  explicit Fiber(void (*body)());

  /// Suspends this fiber, which must be running, until another switches to it.
  void switch_to(Fiber& next);

 private:
  [[noreturn]] void leave_for(Fiber& next);
  static void finish_switch();
  static void start();

  void (*body_)() = nullptr;  ///< null once started
  const void* stack_ = nullptr;
  std::size_t stack_bytes_ = 0;
  std::array<void*, 5> resume_{};
};

}  // namespace emu
