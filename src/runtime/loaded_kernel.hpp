#pragma once

#include <array>
#include <cstdint>
#include <string>

#include <fusechain/launch_info.hpp>

#include "jit/compiled_kernel.hpp"
#include "runtime/context.hpp"

namespace fusechain::runtime {

/// A kernel in one context, with the geometry of its launch.
class LoadedKernel {
 public:
  /// `context` is current.
  LoadedKernel(Context& context, const jit::CompiledKernel& kernel, const LaunchInfo& info);

  /// Whether the context's SMs can hold at once the blocks that wait for each other: a cluster, or a cooperative grid.
  [[nodiscard]] bool fits() const { return fits_; }

  /// With no more blocks than it was loaded for.
  void launch(cu::Stream stream, std::int64_t blocks, void** parameters) const;

 private:
  [[nodiscard]] bool query_fit(const LaunchInfo& info, const SmShare& share) const;
  [[nodiscard]] std::int64_t blocks_per_sm() const;

  const Driver& driver_;
  Owned<cu::Module> module_;
  cu::Function function_ = nullptr;
  std::string launch_action_;  ///< for errors
  std::array<cu::LaunchAttribute, 2> attributes_{};
  cu::LaunchConfig config_{};
  bool fits_ = true;
};

}  // namespace fusechain::runtime
