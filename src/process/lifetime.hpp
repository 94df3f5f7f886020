// Keeps `fork` and `exit` from catching another thread half way. A fork copies locks but not the threads that hold
// them, and an exit destroys NVRTC's statics under a running compile.
#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>

namespace fusechain::process {

/// A lock that is free in the child of a fork, since the fork waits for it. Hold it briefly, and never around a
/// callback or a ForeignCall. Locks that only launches take need not be of this kind, as a child cannot launch.
class Mutex {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
};

/// Marks a long call into NVRTC or the driver. An exit waits for it, and a fork does for a few seconds. If that was
/// not enough, the library's own locks may be held in the child for ever, so there this throws an Error.
class ForeignCall {
 public:
  ForeignCall();
  ForeignCall(const ForeignCall&) = delete;
  ForeignCall& operator=(const ForeignCall&) = delete;
  ~ForeignCall();
};

/// Makes `exit` wait before it runs the handlers that are registered by now. An exit from the main thread waits
/// before any handler anyway, provided that this library was loaded on that thread.
void wait_at_exit();
/// Ends what foreign calls it can, waits for the rest, and makes `exiting` true. The first step of an exit.
void begin_exit();
bool exiting();
/// For a call that fails while another thread exits. Nobody expects an exception then, and an uncaught one would abort,
/// so this sleeps through the exit. It returns if the exit drags on, since that may be waiting for this very thread.
void sleep_through_exit();

/// How many forks lie between the original process and this one.
std::uint64_t generation();

/// A library that is opened on first use, and never closed. A failure to open it is not remembered.
template <class Library>
class OpenedOnce {
 public:
  template <class Open>
  const Library& get(const Open& open) {
    if (const Library* library = library_) return *library;
    const ForeignCall call;
    const std::lock_guard lock(opening_);
    if (library_ == nullptr) {
      library_ = new Library(open());
      wait_at_exit();
    }
    return *library_;
  }

 private:
  std::atomic<const Library*> library_ = nullptr;
  std::mutex opening_;
};

}  // namespace fusechain::process
