#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>

#include "jit/compiled_kernel.hpp"
#include "jit/disk_cache.hpp"
#include "process/lifetime.hpp"

namespace fusechain::jit {

/// The most recently used kernels, up to a size. An evicted kernel lives on with whoever holds it.
class MemoryCache {
 public:
  explicit MemoryCache(std::uint64_t limit_bytes) : limit_bytes_(limit_bytes) {}

  /// Null if absent.
  std::shared_ptr<const CompiledKernel> find(std::string_view key);
  void store(std::string_view key, std::shared_ptr<const CompiledKernel> kernel);
  void clear();

  [[nodiscard]] CacheUsage usage() const;
  [[nodiscard]] std::uint64_t limit_bytes() const { return limit_bytes_; }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const CompiledKernel> kernel;
  };

  std::uint64_t limit_bytes_;
  mutable process::Mutex mutex_;
  std::list<Entry> entries_;  ///< most recently used first
  std::unordered_map<std::string_view, std::list<Entry>::iterator> index_;
  std::uint64_t bytes_ = 0;
};

}  // namespace fusechain::jit
