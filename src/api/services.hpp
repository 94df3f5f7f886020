#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include <fusechain/runtime.hpp>

#include "api/shape_watch.hpp"
#include "api/tuning/store.hpp"
#include "jit/kernel_cache.hpp"
#include "runtime/scratch_pool.hpp"

namespace fusechain::api {

class PlanTable;

/// What a Runtime shares with everything it makes.
class Services : public std::enable_shared_from_this<Services> {
 public:
  explicit Services(RuntimeOptions options);

  [[nodiscard]] const RuntimeOptions& options() const { return options_; }
  jit::KernelCache& cache() { return cache_; }
  runtime::ScratchPool& scratch() { return scratch_; }
  TuningStore& tunings() { return tunings_; }

  /// The named target; else the GPU of `stream`; else an H100.
  [[nodiscard]] Target target(Stream stream) const;
  /// That of a living function with an equal chain, or else a new one.
  std::shared_ptr<PlanTable> plans_for(const Chain& chain);
  /// Warns if this chain has now been specialised for very many shapes.
  void watch_shapes(const Chain& chain, const ir::Graph& graph);
  /// Only the first time.
  void warn_of_untuned(std::string_view reason);

 private:
  RuntimeOptions options_;
  jit::KernelCache cache_;
  runtime::ScratchPool scratch_;
  TuningStore tunings_{cache_};
  std::atomic<bool> warned_of_untuned_ = false;
  ShapeWatch shapes_;
  process::Mutex tables_mutex_;
  std::map<std::string, std::weak_ptr<PlanTable>> tables_;  ///< by chain text
};

}  // namespace fusechain::api
