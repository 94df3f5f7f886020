#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace fusechain {

/// The base of everything fusechain throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The caller's chain, shapes, options or bindings are wrong.
class InputError : public Error {
 public:
  using Error::Error;
};

/// The chain is valid, but no kernel exists for it.
class UnsupportedError : public Error {
 public:
  using Error::Error;
};

/// There is no usable GPU, or the driver refused a call.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// NVRTC is missing, failed, or was needed where compiling is forbidden.
class CompileError : public Error {
 public:
  /// The log and the source are empty where the failure has none.
  explicit CompileError(const std::string& message, std::string log = {}, std::string source = {})
      : Error(message), log_(std::move(log)), source_(std::move(source)) {}

  /// What NVRTC printed.
  [[nodiscard]] const std::string& log() const noexcept { return log_; }
  /// The kernel that was being compiled.
  [[nodiscard]] const std::string& source() const noexcept { return source_; }

 private:
  std::string log_;
  std::string source_;
};

}  // namespace fusechain
