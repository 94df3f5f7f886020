#pragma once

#include <fusechain/runtime.hpp>

#include "api/shape_watch.hpp"
#include "jit/kernel_cache.hpp"
#include "runtime/scratch_pool.hpp"

namespace fusechain::api {

/// What a Runtime shares with everything it makes.
class Services {
 public:
  explicit Services(RuntimeOptions options);

  [[nodiscard]] const RuntimeOptions& options() const { return options_; }
  jit::KernelCache& cache() { return cache_; }
  runtime::ScratchPool& scratch() { return scratch_; }

  /// The named target; else the GPU of `stream`; else an H100.
  [[nodiscard]] Target target(Stream stream) const;
  /// Warns if this chain has now been specialised for very many shapes.
  void watch_shapes(const Chain& chain, const ir::Graph& graph);

 private:
  RuntimeOptions options_;
  jit::KernelCache cache_;
  runtime::ScratchPool scratch_;
  ShapeWatch shapes_;
};

}  // namespace fusechain::api
