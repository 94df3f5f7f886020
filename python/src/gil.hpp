// How calls share the interpreter: with other threads, with signals, and with its own exit.
//
// Once the interpreter is finalising, it ends any other thread that asks for the GIL by unwinding its stack. That would
// run our destructors without the GIL, and abort at the first `noexcept`. So just before then, the exiting thread lets
// the others leave our code or release the GIL, and those that come back are put to sleep for good.
#pragma once

#include <type_traits>

#include <nanobind/nanobind.h>

#include <fusechain/interrupt.hpp>

#include "errors.hpp"

namespace fusechain::python {

/// Spans every call that runs Python code or releases the GIL.
class Visit {
 public:
  Visit();
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit();
};
inline constexpr nanobind::call_guard<Visit> kVisit;

/// Lets other threads run, and lets Ctrl-C end the library's long calls. Only within a Visit.
class ReleasedGil {
 public:
  ReleasedGil();
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  void handle_signals();

  PyThreadState* state_;
  InterruptScope interrupts_;
};

/// Returns what `work` does, having run it without the GIL and then issued the library's warnings.
template <class Work>
auto without_gil(const Work& work) {
  const auto released = [&] {
    const ReleasedGil scope;
    return work();
  };
  if constexpr (std::is_void_v<decltype(work())>) {
    released();
    issue_warnings();
  } else {
    auto result = released();
    issue_warnings();
    return result;
  }
}

/// A method without arguments, as a function to bind that runs it `without_gil`.
template <class Class, class Result>
auto without_gil(Result (Class::*method)() const) {
  return [method](const Class& self) { return without_gil([&] { return (self.*method)(); }); };
}

}  // namespace fusechain::python
