#include "jit/memory_cache.hpp"

#include <utility>

namespace fusechain::jit {

std::shared_ptr<const CompiledKernel> MemoryCache::find(std::string_view key) {
  const std::lock_guard lock(mutex_);
  const auto found = index_.find(key);
  if (found == index_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found->second);
  return found->second->kernel;
}

void MemoryCache::store(std::string_view key, std::shared_ptr<const CompiledKernel> kernel) {
  const std::lock_guard lock(mutex_);
  if (index_.contains(key) || kernel->bytes() > limit_bytes_) return;
  bytes_ += kernel->bytes();
  entries_.push_front({std::string(key), std::move(kernel)});
  index_.emplace(entries_.front().key, entries_.begin());
  while (bytes_ > limit_bytes_) {
    bytes_ -= entries_.back().kernel->bytes();
    index_.erase(entries_.back().key);
    entries_.pop_back();
  }
}

void MemoryCache::clear() {
  const std::lock_guard lock(mutex_);
  index_.clear();
  entries_.clear();
  bytes_ = 0;
}

CacheUsage MemoryCache::usage() const {
  const std::lock_guard lock(mutex_);
  return {entries_.size(), bytes_};
}

}  // namespace fusechain::jit
