#pragma once

#include <vector>

#include "process/lifetime.hpp"
#include "runtime/driver.hpp"
#include "runtime/sm_share.hpp"

namespace fusechain::runtime {

/// What fusechain keeps for one CUDA context, until the process ends.
///
/// Owners of code and scratch memory never call the driver when they die, since that may be at exit, after the context
/// is gone, during a capture, or in a callback of the driver's. They retire what they hold, and it is released the next
/// time the context loads or allocates: calls that may wait for the GPU anyway, and the only ones that add to the pile.
class Context {
 public:
  /// The record of `handle`, which is current.
  static Context& of(const Driver& driver, cu::Context handle);

  Context(const Driver& driver, cu::Context handle)
      : driver_(driver), device_(driver.current_device()), share_(current_share(driver, handle)) {}

  [[nodiscard]] const Driver& driver() const { return driver_; }
  [[nodiscard]] const DeviceInfo& device() const { return device_; }
  [[nodiscard]] const SmShare& share() const { return share_; }

  void retire(cu::Module module);
  void retire(cu::Address memory);
  /// These need the context to be current. The driver waits for kernels that still use what they release.
  void unload_retired_modules();
  /// Frees what was retired first. The caller owns the result; `purpose` is for errors.
  [[nodiscard]] cu::Address allocate(std::size_t bytes, std::string_view purpose);
  void free_retired_memory();

 private:
  const Driver& driver_;
  const DeviceInfo& device_;
  SmShare share_;
  process::Mutex mutex_;
  std::vector<cu::Module> retired_modules_;
  std::vector<cu::Address> retired_memory_;
};

/// Owns a module or an allocation, and retires it.
template <class Handle>
class Owned {
 public:
  Owned(Context& context, Handle handle) : context_(context), handle_(handle) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { context_.retire(handle_); }

  [[nodiscard]] Handle get() const { return handle_; }

 private:
  Context& context_;
  Handle handle_;
};

}  // namespace fusechain::runtime
