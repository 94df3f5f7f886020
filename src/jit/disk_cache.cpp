#include "jit/disk_cache.hpp"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <filesystem>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include "jit/cache_entry.hpp"
#include "jit/files.hpp"
#include "jit/permissions.hpp"
#include "jit/sha256.hpp"

namespace fusechain::jit {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".fusechain";
/// A write that has been unfinished for this long belonged to a process that died.
constexpr std::chrono::minutes kAbandonedAfter{10};
/// Eviction frees this fraction of the limit beyond what it must, so that a full cache is not listed at every write.
constexpr std::uint64_t kSlackDivisor = 16;

struct CacheFile {
  fs::path path;
  bool finished;
  std::uint64_t bytes;
  fs::file_time_type last_used;
};

/// What follows the key and extension, if `name` starts with those.
std::optional<std::string_view> suffix_of(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kDigestLength) return std::nullopt;
  name.remove_prefix(kDigestLength);
  if (!name.starts_with(kExtension)) return std::nullopt;
  return name.substr(kExtension.size());
}

bool marks_unfinished(std::string_view suffix) {
  return suffix.size() == kUnfinishedSuffix.size() &&
         suffix.starts_with(kUnfinishedSuffix.substr(0, kUnfinishedSuffix.find('X')));
}

/// The files in `folder` that fusechain wrote, less any that vanish meanwhile.
std::vector<CacheFile> list_own_files(const std::string& folder) {
  std::vector<CacheFile> files;
  std::error_code listing_error;
  for (fs::directory_iterator it(folder, listing_error), end; it != end; it.increment(listing_error)) {
    const std::string name = it->path().filename();
    const std::optional<std::string_view> suffix = suffix_of(name);
    if (!suffix || !(suffix->empty() || marks_unfinished(*suffix))) continue;
    std::error_code error;
    const std::uint64_t bytes = it->file_size(error);
    if (error) continue;
    const fs::file_time_type last_used = it->last_write_time(error);
    if (!error) files.push_back({it->path(), suffix->empty(), bytes, last_used});
  }
  return files;
}

void remove_file(const CacheFile& file) {
  std::error_code ignored;
  fs::remove(file.path, ignored);
}

/// Brings `folder` within its limit, and returns the bytes that remain.
std::uint64_t evict(const std::string& folder, std::uint64_t limit_bytes) {
  std::vector<CacheFile> entries;
  std::uint64_t total = 0;
  for (CacheFile& file : list_own_files(folder)) {
    if (file.finished) {
      total += file.bytes;
      entries.push_back(std::move(file));
    } else if (file.last_used < fs::file_time_type::clock::now() - kAbandonedAfter) {
      remove_file(file);
    }
  }
  if (total <= limit_bytes) return total;

  std::sort(entries.begin(), entries.end(), [](const auto& a, const auto& b) { return a.last_used < b.last_used; });
  for (const CacheFile& entry : entries) {
    if (total <= limit_bytes - limit_bytes / kSlackDivisor) break;
    remove_file(entry);
    total -= entry.bytes;
  }
  return total;
}

std::string in_memory_only(std::string_view problem) {
  return fmt::format("{}, so new kernels are cached in memory only", problem);
}

}  // namespace

std::string default_cache_folder() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (const fs::path chosen = variable("FUSECHAIN_CACHE_DIR"); !chosen.empty()) return chosen;
  if (const fs::path xdg = variable("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "fusechain";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache" / "fusechain";
  return {};
}

DiskCache::DiskCache(const std::string& folder, std::uint64_t limit_bytes, WarningSink warn)
    : limit_bytes_(limit_bytes), warn_(std::move(warn)) {
  // Absolute, so that the cache stays put when the process changes directory.
  if (std::error_code ignored; limit_bytes > 0) folder_ = fs::absolute(folder, ignored);
}

std::optional<std::string> DiskCache::read(std::string_view key) {
  if (folder_.empty()) return std::nullopt;
  inspect_folder();  // one that cannot be listed may still yield an entry by name
  std::optional<std::string> bytes = read_file(path_of(key));
  if (!bytes) {
    if (read_error(path_of(key)) == std::errc::permission_denied)
      warn_of_fault(fmt::format("the cache entry {} cannot be read (Permission denied)", path_of(key)));
    return std::nullopt;
  }
  warn_if_exposed(path_of(key));
  touch_file(path_of(key));
  return bytes;
}

void DiskCache::write(std::string_view key, const std::string& bytes) {
  if (limit_bytes_ == 0) return;
  if (folder_.empty())
    return warn_of_fault(in_memory_only("there is no cache folder (set FUSECHAIN_CACHE_DIR or HOME)"));
  if (!inspect_folder() || bytes.size() > limit_bytes_) return;
  try {
    publish_file(path_of(key), bytes);
  } catch (const std::system_error& error) {
    return warn_of_fault(
        in_memory_only(fmt::format("cannot write to the cache folder {} ({})", folder_, error.code().message())));
  }
  touch_file(path_of(key));
  account_for(bytes.size());
}

std::optional<CompiledKernel> DiskCache::find(std::string_view key) {
  return decode_entry(key, read(key).value_or(""));
}

void DiskCache::store(std::string_view key, const CompiledKernel& kernel) {
  if (limit_bytes_ > 0) write(key, encode_entry(key, kernel));
}

void DiskCache::clear() {
  warn_if_exposed(folder_);
  for (const CacheFile& file : list_own_files(folder_)) remove_file(file);
}

CacheUsage DiskCache::usage() {
  warn_if_exposed(folder_);
  CacheUsage usage;
  for (const CacheFile& file : list_own_files(folder_)) {
    usage.entries += file.finished ? 1 : 0;
    usage.bytes += file.bytes;
  }
  return usage;
}

std::string DiskCache::problem() const {
  if (folder_.empty()) return {};
  // Through its own entry, so that it must be a folder that can be searched as well as listed.
  const std::error_code error = read_error(folder_ + "/.");
  if (!error || error == std::errc::no_such_file_or_directory) return {};
  return fmt::format("the cache folder {} cannot be read ({})", folder_, error.message());
}

std::string DiskCache::path_of(std::string_view key) const { return fmt::format("{}/{}{}", folder_, key, kExtension); }

void DiskCache::account_for(std::uint64_t written_bytes) {
  const std::lock_guard lock(mutex_);
  if (written_bytes <= allowance_) {
    allowance_ -= written_bytes;
    return;
  }
  // Other processes write unseen, so even a nearly empty folder is measured again before long.
  allowance_ = std::min(limit_bytes_ - evict(folder_, limit_bytes_), limit_bytes_ / kSlackDivisor);
}

bool DiskCache::inspect_folder() {
  warn_if_exposed(folder_);
  const std::string fault = problem();
  if (!fault.empty()) warn_of_fault(in_memory_only(fault));
  return fault.empty();
}

void DiskCache::warn_of_fault(std::string_view problem) {
  if (!warned_of_fault_.exchange(true) && warn_) warn_(problem);
}

void DiskCache::warn_if_exposed(const std::string& path) {
  if (path.empty() || warned_of_exposure_ || !warn_) return;
  const std::string reason = exposure(path);
  if (reason.empty() || warned_of_exposure_.exchange(true)) return;
  warn_(
      fmt::format("the cache folder {} holds code that this process runs, but {}; use a folder that only you can "
                  "write to",
                  folder_, reason));
}

}  // namespace fusechain::jit
