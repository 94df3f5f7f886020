#include "jit/kernel_cache.hpp"

#include <algorithm>
#include <iterator>
#include <optional>
#include <system_error>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "jit/cache_entry.hpp"
#include "jit/compile.hpp"
#include "jit/line_info.hpp"
#include "jit/progress.hpp"
#include "jit/sha256.hpp"
#include "process/interrupt.hpp"

namespace fusechain::jit {
namespace {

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
      disk_(options.folder, options.disk_bytes, std::move(options.warn)) {
  if (options.line_info) source_folder_ = source_folder_in(disk_.folder(), headers_digest_);
}

KernelCache::Result KernelCache::get(const codegen::Source& source, int arch) { return get_all({&source, 1}, arch)[0]; }

std::vector<KernelCache::Result> KernelCache::get_all(std::span<const codegen::Source> sources, int arch) {
  struct Miss {
    std::size_t index;
    std::string key;
    std::shared_ptr<Compilation> compilation;
  };
  if (source_folder_ && !sources.empty()) write_for_profiler(sources);
  std::vector<Result> results(sources.size());
  std::vector<Miss> misses;
  for (std::size_t i = 0; i < sources.size(); ++i) {
    process::check_interrupt();
    std::string name = entry_key(sources[i], arch);
    // Held from before the search until after the store, so that a thread finds either the kernel or its compilation.
    std::shared_ptr<Compilation> compilation = Compilation::of(name, {sources[i], headers_, arch, source_folder_});
    results[i].kernel = find(name);
    if (results[i].kernel) continue;
    if (never_compile_) refuse_to_compile(sources[i], arch);
    misses.push_back({i, std::move(name), std::move(compilation)});
  }
  if (misses.empty()) return results;

  // A slow kernel that starts last would leave the other cores idle, and longer sources tend to be slower.
  std::stable_sort(misses.begin(), misses.end(), [&](const Miss& a, const Miss& b) {
    return sources[a.index].text.size() > sources[b.index].text.size();
  });
  const progress::Wait wait;
  std::vector<std::shared_ptr<Compilation>> compilations;
  std::ranges::transform(misses, std::back_inserter(compilations), &Miss::compilation);
  Compilation::start(compilations);
  for (const Miss& miss : misses) results[miss.index] = collect(miss.key, *miss.compilation);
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

std::string KernelCache::entry_key(const codegen::Source& source, int arch) const {
  const std::string plain = key(source, arch, nvrtc().version);
  return source_folder_ ? sha256(plain + kLineInfoOption + *source_folder_) : plain;
}

void KernelCache::write_for_profiler(std::span<const codegen::Source> sources) try {
  if (source_folder_->empty())
    return disk_.warn_of_fault(
        "a profiler will find no sources: they need a cache folder whose path is ASCII, without quotes or backslashes");
  write_sources(*source_folder_, sources, headers_);
} catch (const std::system_error& error) {
  disk_.warn_of_fault(fmt::format("cannot write to {} ({}), so a profiler will find no sources", *source_folder_,
                                  error.code().message()));
}

CacheCounters KernelCache::counters() const {
  const std::lock_guard lock(counters_mutex_);
  return counters_;
}

CacheStats KernelCache::stats() {
  const CacheUsage disk = disk_.usage();
  const CacheUsage memory = memory_.usage();
  return {.directory = disk_.folder(),
          .disk_entries = disk.entries,
          .disk_bytes = disk.bytes,
          .disk_limit_bytes = disk_.limit_bytes(),
          .memory_entries = memory.entries,
          .memory_bytes = memory.bytes,
          .memory_limit_bytes = memory_.limit_bytes(),
          .disk_problem = disk_.problem()};
}

void KernelCache::clear() {
  memory_.clear();
  disk_.clear();
  if (const std::string problem = disk_.problem(); !problem.empty()) throw Error(problem);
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
  return nullptr;
}

KernelCache::Result KernelCache::collect(const std::string& key, Compilation& compilation) {
  Compilation::Outcome outcome;
  try {
    outcome = compilation.wait();
  } catch (const CompileError&) {
    count(&CacheCounters::misses);
    throw;
  }
  const bool compiled = compilation.claim();
  count(compiled ? &CacheCounters::misses : &CacheCounters::memory_hits);
  if (compiled) {
    const std::lock_guard lock(counters_mutex_);
    ++counters_.compiled;
    counters_.compile_seconds += outcome.seconds;
  }
  // Of several threads that share this cache, one write is enough.
  if (compiled || !memory_.find(key)) {
    memory_.store(key, outcome.kernel);
    disk_.store(key, *outcome.kernel);
  }
  return {outcome.kernel, compiled};
}

void KernelCache::refuse_to_compile(const codegen::Source& source, int arch) {
  count(&CacheCounters::misses);
  std::string reason = disk_.problem();
  if (reason.empty()) {
    reason = fmt::format("the cache ({}) has no {}{} for these shapes, sm_{} and NVRTC {}",
                         disk_.folder().empty() ? "in memory only" : disk_.folder(), source.entry,
                         source_folder_ ? " with line information" : "", arch, to_string(nvrtc().version));
  }
  throw CompileError("compiling is forbidden, and " + reason, {}, source.text);
}

void KernelCache::count(std::uint64_t CacheCounters::*counter) {
  const std::lock_guard lock(counters_mutex_);
  ++(counters_.*counter);
}

}  // namespace fusechain::jit
