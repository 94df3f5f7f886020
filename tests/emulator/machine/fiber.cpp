#include "emulator/machine/fiber.hpp"

#include <sanitizer/common_interface_defs.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

namespace emu {
namespace {

constexpr std::size_t kStackBytes = std::size_t{1} << 20;
constexpr std::size_t kGuardBytes = std::size_t{64} << 10;

Fiber* leaving = nullptr;
Fiber* entering = nullptr;

}  // namespace

Fiber::Fiber(void (*body)()) : body_(body), stack_bytes_(kStackBytes) {
  void* stack = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stack == MAP_FAILED || mprotect(stack, kGuardBytes, PROT_NONE) != 0) {
    std::perror("cannot allocate a fiber's stack");
    std::_Exit(EXIT_FAILURE);
  }
  stack_ = stack;
}

// The built-in jumps keep only three registers and make the compiler save the rest. They may not share a function.
[[gnu::noinline]] void Fiber::switch_to(Fiber& next) {
  if (__builtin_setjmp(resume_.data()) == 0) leave_for(next);
  finish_switch();
}

[[gnu::noinline]] void Fiber::leave_for(Fiber& next) {
  leaving = this;
  entering = &next;
  void* fake_stack = nullptr;  // stays null: the machine turns fake stacks off
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
  if (next.body_ == nullptr) __builtin_longjmp(next.resume_.data(), 1);

  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = const_cast<void*>(next.stack_);
  context.uc_stack.ss_size = next.stack_bytes_;
  makecontext(&context, start, 0);
  setcontext(&context);
  std::abort();
}

void Fiber::finish_switch() { __sanitizer_finish_switch_fiber(nullptr, &leaving->stack_, &leaving->stack_bytes_); }

void Fiber::start() {
  finish_switch();
  std::exchange(entering->body_, nullptr)();
}

}  // namespace emu
