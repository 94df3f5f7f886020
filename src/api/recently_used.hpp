#pragma once

#include <algorithm>
#include <cstddef>
#include <list>
#include <unordered_map>
#include <utility>

namespace fusechain::api {

/// A bounded set that drops what was least recently found. The caller hashes and compares, so that a search need not
/// build an entry.
template <class Entry>
class RecentlyUsed {
 public:
  explicit RecentlyUsed(std::size_t limit) : limit_(limit) {}

  /// Null if none matches.
  template <class Predicate>
  Entry* find(std::size_t hash, const Predicate& matches) {
    for (auto [it, end] = index_.equal_range(hash); it != end; ++it) {
      if (!matches(it->second->second)) continue;
      entries_.splice(entries_.begin(), entries_, it->second);
      return &entries_.front().second;
    }
    return nullptr;
  }

  void add(std::size_t hash, Entry entry) {
    entries_.emplace_front(hash, std::move(entry));
    index_.emplace(hash, entries_.begin());
    if (entries_.size() <= limit_) return;
    const auto oldest = std::prev(entries_.end());
    const auto [first, last] = index_.equal_range(oldest->first);
    index_.erase(std::find_if(first, last, [&](const auto& indexed) { return indexed.second == oldest; }));
    entries_.pop_back();
  }

 private:
  using List = std::list<std::pair<std::size_t, Entry>>;

  std::size_t limit_;
  List entries_;  ///< most recently used first
  std::unordered_multimap<std::size_t, typename List::iterator> index_;
};

}  // namespace fusechain::api
