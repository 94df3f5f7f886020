// Times plans of one graph on memory of its own, so that no tensor of a user's is read or written.
#pragma once

#include <span>
#include <stdexcept>
#include <vector>

#include <fusechain/device.hpp>

#include "ir/graph.hpp"
#include "jit/kernel_cache.hpp"
#include "plan/plan.hpp"

namespace fusechain::api {

/// Tuning is not possible just now, for the reason that it gives.
struct CannotTune : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A value for each variable of a launch.
using Sample = std::vector<std::int64_t>;

/// Where in their ranges the variables of `graph` are timed. It has just one sample if nothing varies.
std::vector<Sample> samples_of(const ir::Graph& graph);

class Stopwatch {
 public:
  /// Throws CannotTune unless code for `target` can have the whole GPU on `stream`, and be waited for.
  Stopwatch(jit::KernelCache& cache, const Target& target, Stream stream, std::vector<Sample> samples);

  /// The microseconds of each plan with L2 emptied, in the geometric mean over the samples. One that cannot be resident
  /// takes an infinite time. Throws CannotTune if memory is short.
  [[nodiscard]] std::vector<double> time(const ir::Graph& graph, std::span<const plan::Plan* const> plans) const;

 private:
  jit::KernelCache& cache_;
  Target target_;
  Stream stream_;
  std::vector<Sample> samples_;
};

}  // namespace fusechain::api
