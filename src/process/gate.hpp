#pragma once

#include <pthread.h>

#include <chrono>
#include <ctime>

namespace fusechain::process {

/// Any number of threads may be inside, until one closes it: that waits for them to leave, and holds up newcomers. A
/// thread must not enter twice. Needs no construction or destruction, so it works before and after `main`.
class Gate {
 public:
  void enter() { pthread_rwlock_rdlock(&lock_); }
  void leave() { pthread_rwlock_unlock(&lock_); }

  void close() { pthread_rwlock_wrlock(&lock_); }
  /// Gives up, and returns false, if a thread stays inside for longer than `patience`.
  bool close_within(std::chrono::seconds patience) {
    timespec deadline{};
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += patience.count();
    return pthread_rwlock_timedwrlock(&lock_, &deadline) == 0;
  }
  void open() { pthread_rwlock_unlock(&lock_); }

  /// For the child of a fork, where the threads that were inside or waiting do not exist.
  void reset() { *this = {}; }

 private:
  // By default a stream of newcomers could keep it from ever closing.
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

}  // namespace fusechain::process
