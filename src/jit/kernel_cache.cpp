#include "jit/kernel_cache.hpp"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <set>
#include <thread>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "jit/cache_entry.hpp"
#include "jit/compile.hpp"
#include "jit/sha256.hpp"

namespace fusechain::jit {
namespace {

/// Admits one thread of the process per key, so that the others find its result instead of repeating its work.
class KeyLock {
 public:
  explicit KeyLock(std::string key) : key_(std::move(key)) {
    std::unique_lock lock(table().mutex);
    table().released.wait(lock, [&] { return table().held.insert(key_).second; });
  }
  KeyLock(const KeyLock&) = delete;
  KeyLock& operator=(const KeyLock&) = delete;
  ~KeyLock() {
    const std::lock_guard lock(table().mutex);
    table().held.erase(key_);
    table().released.notify_all();
  }

 private:
  struct Table {
    std::mutex mutex;
    std::condition_variable released;
    std::set<std::string> held;
  };
  static Table& table() {
    static auto* const instance = new Table;
    return *instance;
  }

  std::string key_;
};

std::string digest(std::span<const codegen::Header> headers) {
  std::string bytes;
  for (const codegen::Header& header : headers) {
    append_field(bytes, header.path);
    append_field(bytes, header.text);
  }
  return sha256(bytes);
}

}  // namespace

KernelCache::KernelCache(CacheOptions options)
    : headers_(options.headers),
      headers_digest_(digest(options.headers)),
      never_compile_(options.never_compile),
      memory_(options.memory_bytes),
      disk_(options.folder, options.disk_bytes, std::move(options.warn)) {}

KernelCache::Result KernelCache::get(const codegen::Source& source, int arch) {
  const std::string entry_key = key(source, arch, nvrtc().version);
  const KeyLock lock(entry_key);
  if (auto kernel = find(entry_key)) return {std::move(kernel), false};
  return {compile_and_store(entry_key, source, arch), true};
}

std::vector<KernelCache::Result> KernelCache::get_all(std::span<const codegen::Source> sources, int arch) {
  std::vector<Result> results(sources.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < sources.size(); i = next++) results[i] = get(sources[i], arch);
  };

  const std::size_t threads = std::min<std::size_t>(sources.size(), std::thread::hardware_concurrency());
  std::vector<std::future<void>> helpers;
  // Allowing `deferred` lets a process that can start no more threads carry on with this one.
  for (std::size_t i = 1; i < threads; ++i)
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
  return results;
}

std::string KernelCache::key(const codegen::Source& source, int arch, NvrtcVersion version) const {
  std::string bytes(kEntryFormat);
  append_field(bytes, to_string(version));
  append_field(bytes, headers_digest_);
  append_field(bytes, source.entry);
  append_field(bytes, source.text);
  for (const std::string& option : compile_options(version, arch)) append_field(bytes, option);
  return sha256(bytes);
}

CacheCounters KernelCache::counters() const {
  const std::lock_guard lock(counters_mutex_);
  return counters_;
}

CacheStats KernelCache::stats() const {
  const CacheUsage disk = disk_.usage();
  const CacheUsage memory = memory_.usage();
  return {.directory = disk_.folder(),
          .disk_entries = disk.entries,
          .disk_bytes = disk.bytes,
          .disk_limit_bytes = disk_.limit_bytes(),
          .memory_entries = memory.entries,
          .memory_bytes = memory.bytes,
          .memory_limit_bytes = memory_.limit_bytes()};
}

void KernelCache::clear() {
  memory_.clear();
  disk_.clear();
}

std::shared_ptr<const CompiledKernel> KernelCache::find(const std::string& key) {
  if (auto kernel = memory_.find(key)) {
    count(&CacheCounters::memory_hits);
    return kernel;
  }
  if (std::optional<CompiledKernel> stored = disk_.find(key)) {
    count(&CacheCounters::disk_hits);
    auto kernel = std::make_shared<const CompiledKernel>(std::move(*stored));
    memory_.store(key, kernel);
    return kernel;
  }
  count(&CacheCounters::misses);
  return nullptr;
}

std::shared_ptr<const CompiledKernel> KernelCache::compile_and_store(const std::string& key,
                                                                     const codegen::Source& source, int arch) {
  if (never_compile_) {
    throw CompileError(
        fmt::format("compiling is forbidden, and the cache ({}) has no {} for these shapes, sm_{} and NVRTC {}",
                    disk_.folder().empty() ? "in memory only" : disk_.folder(), source.entry, arch,
                    to_string(nvrtc().version)),
        {}, source.text);
  }
  const auto start = std::chrono::steady_clock::now();
  auto kernel = std::make_shared<const CompiledKernel>(compile(nvrtc(), source, headers_, arch));
  {
    const std::lock_guard lock(counters_mutex_);
    ++counters_.compiled;
    counters_.compile_seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  memory_.store(key, kernel);
  disk_.store(key, *kernel);
  return kernel;
}

void KernelCache::count(std::uint64_t CacheCounters::*counter) {
  const std::lock_guard lock(counters_mutex_);
  ++(counters_.*counter);
}

}  // namespace fusechain::jit
