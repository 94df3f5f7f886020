#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "jit/compiled_kernel.hpp"

namespace fusechain::jit {

using WarningSink = std::function<void(std::string_view)>;

struct CacheUsage {
  std::uint64_t entries = 0;
  std::uint64_t bytes = 0;
};

/// $FUSECHAIN_CACHE_DIR, else `fusechain` in the user's XDG cache folder; empty if there is no such folder.
std::string default_cache_folder();

/// A folder of files named by their keys, shared between processes without locks: a file appears by rename and is
/// checked whenever it is read. No fault of the file system is an error; the first failed write is a warning.
class DiskCache {
 public:
  /// A limit of zero turns the cache off.
  DiskCache(const std::string& folder, std::uint64_t limit_bytes, WarningSink warn);

  [[nodiscard]] std::optional<CompiledKernel> find(std::string_view key) const;
  /// Adds or replaces an entry, and evicts the least recently used ones if the folder is over its limit.
  void store(std::string_view key, const CompiledKernel& kernel);
  /// Deletes the entries and unfinished writes, and nothing else.
  void clear() const;

  [[nodiscard]] CacheUsage usage() const;
  /// Empty if there is none.
  [[nodiscard]] const std::string& folder() const { return folder_; }
  [[nodiscard]] std::uint64_t limit_bytes() const { return limit_bytes_; }

 private:
  [[nodiscard]] std::string path_of(std::string_view key) const;
  void account_for(std::uint64_t written_bytes);
  void warn_once(std::string_view problem);

  std::string folder_;
  std::uint64_t limit_bytes_;
  WarningSink warn_;
  std::mutex mutex_;
  std::uint64_t allowance_ = 0;  ///< the bytes that may be written before the folder is measured again
  bool warned_ = false;
};

}  // namespace fusechain::jit
