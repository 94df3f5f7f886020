#pragma once

#include <optional>
#include <string>

#include <fusechain/tuning.hpp>

#include "api/recently_used.hpp"
#include "jit/kernel_cache.hpp"
#include "plan/plan.hpp"
#include "process/lifetime.hpp"

namespace fusechain::api {

/// What tuning has found: in memory, and on disk among the kernels. Safe from any number of threads.
class TuningStore {
 public:
  explicit TuningStore(jit::KernelCache& cache) : cache_(cache) {}

  /// A digest of all that a region's times depend on, but for the individual card.
  [[nodiscard]] std::string key(const std::string& structure, const plan::Options& options) const;
  std::optional<Tuning> find(const std::string& key);
  /// Returns what is stored from now on, which is another thread's result if that came first.
  Tuning add(const std::string& key, Tuning tuning);
  /// Only in memory. The files go with the kernels'.
  void forget();

 private:
  using Entry = std::pair<std::string, Tuning>;
  static constexpr std::size_t kMostInMemory = 4096;

  /// These two need the lock.
  const Tuning* recall(const std::string& key);
  const Tuning& remember(const std::string& key, Tuning tuning);

  jit::KernelCache& cache_;
  process::Mutex mutex_;
  RecentlyUsed<Entry> entries_{kMostInMemory};
};

}  // namespace fusechain::api
