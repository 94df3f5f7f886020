#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/environment.hpp>

#include "process/lifetime.hpp"
#include "runtime/driver_api.hpp"

namespace fusechain::runtime {

/// The initialised CUDA driver, and the GPUs it reports: at least one.
class Driver : public cu::Api {
 public:
  /// Throws DeviceError if the driver is too old, fails to start or has no GPU.
  explicit Driver(cu::GetProcAddress get_proc_address);

  /// Throws DeviceError unless `result` is success. `action` completes "could not ...".
  void check(cu::Result result, std::string_view action) const {
    if (result != cu::kSuccess) fail(result, action);
  }
  [[noreturn]] void fail(cu::Result result, std::string_view action) const;

  /// Whether it was started before a fork made this process. CUDA must not be called then.
  [[nodiscard]] bool inherited() const { return generation_ != process::generation(); }
  /// The newest CUDA that it supports, such as "13.0".
  [[nodiscard]] const std::string& version() const { return version_; }
  [[nodiscard]] const std::vector<DeviceInfo>& devices() const { return devices_; }
  /// The GPU of the calling thread's current context.
  [[nodiscard]] const DeviceInfo& current_device() const;
  /// The primary context of device 0, which stays retained.
  [[nodiscard]] cu::Context default_context() const;

 private:
  [[nodiscard]] DeviceInfo read_device(cu::Device device) const;

  std::uint64_t generation_ = process::generation();
  std::string version_;
  std::vector<cu::Device> handles_;
  std::vector<DeviceInfo> devices_;
  mutable std::atomic<cu::Context> default_context_ = nullptr;
};

/// The process's driver, opened and initialised on first use. Throws DeviceError if there is no usable GPU.
const Driver& driver();
/// The same, but null if there is no usable GPU.
const Driver* find_driver();
/// The same, but also an inherited one, which still knows its GPUs.
const Driver* find_any_driver();

/// For tests: makes `driver()` return `stand_in`, until this is called with null.
void substitute_driver(const Driver* stand_in);

}  // namespace fusechain::runtime
