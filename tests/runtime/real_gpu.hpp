// The parts of CUDA that a caller of the library would bring: streams, graphs and contexts.
#pragma once

#include <dlfcn.h>

#include <cstddef>
#include <stdexcept>
#include <string>

#include <fusechain/device.hpp>

#include "runtime/scopes.hpp"

namespace fusechain::test {

/// Calls the driver's exported `symbol`, whose parameters must have exactly the types of `arguments`.
template <class... Arguments>
void call_driver(const std::string& symbol, Arguments... arguments) {
  void* function = dlsym(dlopen("libcuda.so.1", RTLD_NOW), symbol.c_str());
  if (function == nullptr) throw std::runtime_error("the driver has no " + symbol);
  runtime::driver().check(reinterpret_cast<int (*)(Arguments...)>(function)(arguments...), "call " + symbol);
}

/// The CUDA runtime API, where it is installed. It stays loaded, since it registers handlers for exit.
class CudaRuntime {
 public:
  CudaRuntime() {
    for (const char* name : {"libcudart.so.13", "libcudart.so.12", "/usr/local/cuda/lib64/libcudart.so"}) {
      if (library_ == nullptr) library_ = dlopen(name, RTLD_NOW);
    }
  }

  [[nodiscard]] bool found() const { return library_ != nullptr; }

  /// As `call_driver`.
  template <class... Arguments>
  void call(const std::string& symbol, Arguments... arguments) const {
    void* function = dlsym(library_, symbol.c_str());
    if (function == nullptr) throw std::runtime_error("the CUDA runtime has no " + symbol);
    const int error = reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
    if (error != 0) throw std::runtime_error(symbol + " failed with error " + std::to_string(error));
  }

 private:
  void* library_ = nullptr;
};

/// A stream that does not wait for the default one, in the current context or else the default.
class OwnStream : public Stream {
 public:
  OwnStream() : Stream(create()) {}
  OwnStream(const OwnStream&) = delete;
  OwnStream& operator=(const OwnStream&) = delete;
  ~OwnStream() { call_driver("cuStreamDestroy_v2", handle()); }

 private:
  static CUstream_st* create() {
    constexpr unsigned kNonBlocking = 1;
    const runtime::ContextScope scope(runtime::driver(), runtime::cu::Stream{});
    CUstream_st* stream = nullptr;
    call_driver("cuStreamCreate", &stream, kNonBlocking);
    return stream;
  }
};

/// What `enqueue` puts on a stream, captured in the strictest mode. Only the executable graph is kept.
class CapturedGraph {
 public:
  template <class Enqueue>
  CapturedGraph(Stream stream, Enqueue enqueue) {
    constexpr int kGlobalMode = 0;
    const runtime::ContextScope scope(runtime::driver(), stream.handle());
    call_driver("cuStreamBeginCapture_v2", stream.handle(), kGlobalMode);
    enqueue();
    void* graph = nullptr;
    call_driver("cuStreamEndCapture", stream.handle(), &graph);
    call_driver("cuGraphInstantiateWithFlags", &executable_, graph, 0ULL);
    call_driver("cuGraphDestroy", graph);
  }
  CapturedGraph(const CapturedGraph&) = delete;
  CapturedGraph& operator=(const CapturedGraph&) = delete;
  ~CapturedGraph() {
    const runtime::ContextScope scope(runtime::driver(), runtime::cu::Stream{});
    call_driver("cuGraphExecDestroy", executable_);
  }

  void replay(Stream stream) const {
    const runtime::ContextScope scope(runtime::driver(), stream.handle());
    call_driver("cuGraphLaunch", executable_, stream.handle());
  }

 private:
  void* executable_ = nullptr;
};

inline std::size_t free_device_bytes() {
  const runtime::ContextScope scope(runtime::driver(), runtime::cu::Stream{});
  std::size_t free = 0;
  std::size_t total = 0;
  call_driver("cuMemGetInfo_v2", &free, &total);
  return free;
}

}  // namespace fusechain::test
