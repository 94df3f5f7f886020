#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <fusechain/cache_stats.hpp>

#include "codegen/emit.hpp"
#include "jit/compilation.hpp"
#include "jit/compiled_kernel.hpp"
#include "jit/disk_cache.hpp"
#include "jit/memory_cache.hpp"
#include "jit/nvrtc_library.hpp"
#include "process/lifetime.hpp"

namespace fusechain::jit {

struct CacheOptions {
  std::string folder{};
  std::uint64_t disk_bytes = std::uint64_t{1} << 30;
  std::uint64_t memory_bytes = std::uint64_t{256} << 20;
  bool never_compile = false;
  bool line_info = false;
  WarningSink warn{};
  std::span<const codegen::Header> headers = codegen::templates();
};

/// Turns sources into kernels: from memory, else from disk, else with NVRTC. Safe from any number of threads.
class KernelCache {
 public:
  struct Result {
    std::shared_ptr<const CompiledKernel> kernel;
    bool compiled = false;  ///< else it was a hit
  };

  explicit KernelCache(CacheOptions options);

  Result get(const codegen::Source& source, int arch);
  /// Compiles the misses in parallel, longest first. An interrupt keeps the kernels that have been collected by then.
  std::vector<Result> get_all(std::span<const codegen::Source> sources, int arch);

  /// A digest of everything that decides the machine code, and of no path.
  [[nodiscard]] std::string key(const codegen::Source& source, int arch, NvrtcVersion version) const;

  /// For what is to travel with the kernels.
  DiskCache& disk() { return disk_; }

  [[nodiscard]] CacheCounters counters() const;
  [[nodiscard]] CacheStats stats();
  /// Throws Error if the folder cannot be read.
  void clear();

 private:
  /// `key`, and with line information the paths in it too. Tunings go by the former, so a profile shows their choice.
  [[nodiscard]] std::string entry_key(const codegen::Source& source, int arch) const;
  void write_for_profiler(std::span<const codegen::Source> sources);
  std::shared_ptr<const CompiledKernel> find(const std::string& key);
  /// Waits for the kernel, and stores it.
  Result collect(const std::string& key, Compilation& compilation);
  [[noreturn]] void refuse_to_compile(const codegen::Source& source, int arch);
  void count(std::uint64_t CacheCounters::*counter);

  std::span<const codegen::Header> headers_;
  std::string headers_digest_;
  bool never_compile_;
  MemoryCache memory_;
  DiskCache disk_;
  std::optional<std::string> source_folder_;  ///< with line information; empty if there is no such folder
  mutable process::Mutex counters_mutex_;
  CacheCounters counters_;
};

}  // namespace fusechain::jit
