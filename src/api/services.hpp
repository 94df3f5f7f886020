#pragma once

#include <map>
#include <memory>
#include <string>

#include <fusechain/runtime.hpp>

#include "api/shape_watch.hpp"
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

  /// The named target; else the GPU of `stream`; else an H100.
  [[nodiscard]] Target target(Stream stream) const;
  /// That of a living function with an equal chain, or else a new one.
  std::shared_ptr<PlanTable> plans_for(const Chain& chain);
  /// Warns if this chain has now been specialised for very many shapes.
  void watch_shapes(const Chain& chain, const ir::Graph& graph);

 private:
  RuntimeOptions options_;
  jit::KernelCache cache_;
  runtime::ScratchPool scratch_;
  ShapeWatch shapes_;
  process::Mutex tables_mutex_;
  std::map<std::string, std::weak_ptr<PlanTable>> tables_;  ///< by chain text
};

}  // namespace fusechain::api
