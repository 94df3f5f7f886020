// Just enough of CUDA to use fusechain with no other GPU code. Everything here works in the calling thread's current
// context or, if it has none, in the primary context of device 0, and throws DeviceError where there is no GPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <vector>

struct CUctx_st;
struct CUstream_st;

namespace fusechain {

class DeviceBuffer;

/// An address in device memory: a `CUdeviceptr`, a plain pointer or the start of a DeviceBuffer.
class DevicePointer {
 public:
  /// The null address.
  DevicePointer() = default;
  DevicePointer(std::nullptr_t) {}
  /// A `CUdeviceptr`.
  DevicePointer(unsigned long long address) : address_(address) {}
  /// A pointer from `cudaMalloc` or the like.
  DevicePointer(const void* pointer) : address_(reinterpret_cast<std::uintptr_t>(pointer)) {}
  /// The start of `buffer`, with its size as the capacity.
  DevicePointer(const DeviceBuffer& buffer);

  /// The address as a `CUdeviceptr`.
  [[nodiscard]] unsigned long long address() const { return address_; }
  /// The bytes known to follow. Only a pointer into a DeviceBuffer has a limit, and launches check it.
  [[nodiscard]] std::size_t capacity() const { return capacity_; }

  /// The address `bytes` further on.
  [[nodiscard]] DevicePointer advanced(std::size_t bytes) const {
    DevicePointer result(address_ + bytes);
    result.capacity_ = bytes < capacity_ ? capacity_ - bytes : 0;
    return result;
  }

 private:
  unsigned long long address_ = 0;
  std::size_t capacity_ = std::numeric_limits<std::size_t>::max();
};

/// A `CUstream` or `cudaStream_t`, which it does not own. The default is CUDA's legacy default stream.
class Stream {
 public:
  /// Wraps `handle`, which must outlive its use.
  Stream(CUstream_st* handle = nullptr) : handle_(handle) {}

  /// The stream as CUDA knows it.
  [[nodiscard]] CUstream_st* handle() const { return handle_; }
  /// Waits for all the work enqueued so far, and throws DeviceError if any of it failed.
  void synchronize() const;

  /// Whether its work is being captured into a graph instead of run.
  [[nodiscard]] bool capturing() const;
  /// Keeps `resource` alive as long as the graph that is being captured, if there is one, its copies and their
  /// launches. It is dropped on a thread of the driver's, so its destructor must neither call CUDA nor wait.
  void keep_with_graph(std::shared_ptr<const void> resource) const;

 private:
  CUstream_st* handle_;
};

/// Owns device memory, aligned to 256 bytes. Copies and fills start at its first byte.
class DeviceBuffer {
 public:
  /// An empty buffer, which needs no GPU.
  DeviceBuffer() = default;
  /// Allocates `bytes` of uninitialised memory.
  explicit DeviceBuffer(std::size_t bytes);
  /// Allocates a copy of `host`.
  template <class T>
  explicit DeviceBuffer(const std::vector<T>& host) : DeviceBuffer(host.size() * sizeof(T)) {
    upload(host.data(), size());
  }
  DeviceBuffer(DeviceBuffer&& other) noexcept;
  DeviceBuffer& operator=(DeviceBuffer&& other) noexcept;
  ~DeviceBuffer();

  /// The address of the first byte, as a `CUdeviceptr`.
  [[nodiscard]] unsigned long long address() const { return address_; }
  /// The size in bytes.
  [[nodiscard]] std::size_t size() const { return size_; }

  /// Copies from the host after the work on `stream`, and waits for the copy.
  void upload(const void* host, std::size_t bytes, Stream stream = {});
  /// Copies to the host after the work on `stream`, and waits for the copy.
  void download(void* host, std::size_t bytes, Stream stream = {}) const;
  /// Downloads the whole buffer as elements of type T.
  template <class T>
  [[nodiscard]] std::vector<T> to_vector(Stream stream = {}) const {
    std::vector<T> host(size() / sizeof(T));
    download(host.data(), host.size() * sizeof(T), stream);
    return host;
  }
  /// Enqueues setting every byte to `byte`.
  void fill(std::uint8_t byte, Stream stream = {});
  /// Enqueues a copy from other device memory.
  void copy_from(DevicePointer source, std::size_t bytes, Stream stream = {});

 private:
  void release() const noexcept;

  unsigned long long address_ = 0;
  std::size_t size_ = 0;
  CUctx_st* context_ = nullptr;
};

inline DevicePointer::DevicePointer(const DeviceBuffer& buffer)
    : address_(buffer.address()), capacity_(buffer.size()) {}

/// Measures the device time between two points of a stream.
class DeviceTimer {
 public:
  /// Creates two CUDA events.
  DeviceTimer();
  DeviceTimer(DeviceTimer&& other) noexcept;
  DeviceTimer& operator=(DeviceTimer&& other) noexcept;
  ~DeviceTimer();

  /// Enqueues the first mark.
  void start(Stream stream = {});
  /// Enqueues the second mark.
  void stop(Stream stream = {});
  /// Waits for the second mark, and returns the time since the first.
  [[nodiscard]] double milliseconds() const;

 private:
  class Event;
  std::unique_ptr<Event> start_;
  std::unique_ptr<Event> stop_;
};

}  // namespace fusechain
