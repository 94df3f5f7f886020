#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <chrono>
#include <thread>

#include "bindings.hpp"
#include "process/lifetime.hpp"

namespace fusechain::python {
namespace {

namespace nb = nanobind;

/// A visitor that takes longer is blocked in Python code of the user's, and must not hold up the exit.
constexpr std::chrono::seconds kExitPatience{2};

// The GIL guards these.
int visitors = 0;  ///< the threads in a Visit, less those in a ReleasedGil
bool exit_handlers_ran = false;
std::thread::id exiting_thread;

thread_local int visit_depth = 0;

[[noreturn]] void sleep_for_good() {
  for (;;) pause();
}

void arrive() {
  if (exiting_thread != std::thread::id() && exiting_thread != std::this_thread::get_id()) {
    PyEval_SaveThread();
    sleep_for_good();
  }
  ++visitors;
}

PyThreadState* release_gil() {
  --visitors;
  return PyEval_SaveThread();
}

void take_gil(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {  // the unwinding of pthread_exit
    sleep_for_good();
  }
  arrive();
}

void see_visitors_out(void* /*payload*/) noexcept {
  if (!exit_handlers_ran) return;
  exiting_thread = std::this_thread::get_id();
  const auto deadline = std::chrono::steady_clock::now() + kExitPatience;
  while (visitors > 0 && std::chrono::steady_clock::now() < deadline) {
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

Visit::Visit() {
  if (visit_depth++ == 0) arrive();
}

Visit::~Visit() {
  if (--visit_depth == 0) --visitors;
}

ReleasedGil::ReleasedGil() : state_(release_gil()), interrupts_([this] { handle_signals(); }) {}

ReleasedGil::~ReleasedGil() { take_gil(state_); }

void ReleasedGil::handle_signals() {
  struct HeldGil {
    explicit HeldGil(PyThreadState* state) { take_gil(state); }
    ~HeldGil() { release_gil(); }
  } const held(state_);
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

void bind_exit() {
  // Another handler may wait for a thread that still needs us, and `atexit` drops arguments only after the last one.
  const nb::object note = nb::cpp_function([](nb::handle /*argument*/) { exit_handlers_ran = true; });
  nb::module_::import_("atexit").attr("register")(note, nb::capsule(&visitors, see_visitors_out));
  Py_AtExit(process::begin_exit);
  pthread_atfork(nullptr, nullptr, [] { visitors = visit_depth > 0 ? 1 : 0; });
}

}  // namespace fusechain::python
