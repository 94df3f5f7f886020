#include "api/tuning/stopwatch.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <mutex>
#include <random>
#include <set>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/variants.hpp"
#include "ir/elements.hpp"
#include "runtime/loaded_plan.hpp"

namespace fusechain::api {
namespace {

constexpr int kRounds = 7;
/// Writing so many times L2's size empties it, and keeps the GPU busy while the host enqueues a plan.
constexpr int kEvictions = 8;
constexpr std::size_t kRandomBytes = std::size_t{1} << 18;

using LoadedPlans = std::vector<std::shared_ptr<const runtime::LoadedPlan>>;

DeviceBuffer allocate(std::size_t bytes) {
  try {
    return DeviceBuffer(bytes);
  } catch (const DeviceError& error) {
    throw CannotTune(error.what());
  }
}

/// Zeros would draw less power than real data, and so run at a higher clock. Integers, which may be indices, are zero.
void fill_randomly(DeviceBuffer& buffer, DType dtype, const runtime::Queue& queue) {
  std::vector<char> first(std::min(buffer.size(), kRandomBytes));
  std::minstd_rand random;  // NOLINT(*-msc32-c,*-msc51-cpp,*-random-generator-seed): any values will do
  std::uniform_real_distribution<double> uniform(0, 1);
  for (std::int64_t i = 0; i < std::ssize(first) / size_of(dtype); ++i) {
    const double value = uniform(random);
    ir::store_element(dtype, first.data(), i, dtype == boolean ? std::round(value) : value);
  }
  buffer.upload(first.data(), first.size(), queue.stream());
  for (std::size_t filled = first.size(); filled < buffer.size(); filled *= 2) {
    const std::size_t bytes = std::min(filled, buffer.size() - filled);
    queue.driver().check(
        queue.driver().copy_on_device(buffer.address() + filled, buffer.address(), bytes, queue.stream()),
        "copy on the GPU");
  }
}

/// All that the plans of a graph work on. They share it, since one runs at a time.
class Scratch {
 public:
  Scratch(const ir::Graph& graph, const LoadedPlans& plans, const std::vector<Sample>& samples,
          const runtime::Queue& queue) {
    const auto tensor = [&](const ir::Spec& spec) -> DeviceBuffer& {
      std::size_t bytes = 0;
      for (const Sample& sample : samples) bytes = std::max(bytes, spec.at(sample).bytes());
      return buffers_.emplace_back(allocate(bytes));
    };
    for (const ir::GraphInput& input : graph.inputs) {
      if (!input.is_scalar) fill_randomly(tensor(input.spec), input.spec.dtype, queue);
      inputs_.push_back(input.is_scalar ? Argument(1.0) : Argument(DevicePointer(buffers_.back())));
    }
    for (const ir::GraphOutput& output : graph.outputs) outputs_.emplace_back(DevicePointer(tensor(output.spec)));

    std::size_t workspace_bytes = 0;
    std::vector<std::size_t> derived_bytes;
    for (const auto& plan : plans) {
      workspace_bytes = std::max(workspace_bytes, plan->workspace_bytes());
      derived_bytes.resize(std::max(derived_bytes.size(), plan->derived().size()));
      for (std::size_t i = 0; i < plan->derived().size(); ++i)
        derived_bytes[i] = std::max(derived_bytes[i], plan->derived()[i].bytes);
    }
    workspace_ = buffers_.emplace_back(allocate(workspace_bytes)).address();
    for (const std::size_t bytes : derived_bytes) derived_.push_back(buffers_.emplace_back(allocate(bytes)).address());
  }

  [[nodiscard]] runtime::Operands operands(const Sample& sample) const {
    return {inputs_, outputs_, sample, workspace_, derived_};
  }

 private:
  std::vector<DeviceBuffer> buffers_;
  std::vector<Argument> inputs_;
  std::vector<Argument> outputs_;
  runtime::cu::Address workspace_ = 0;
  std::vector<runtime::cu::Address> derived_;
};

/// The plans take turns, so that a drifting clock slows them alike.
std::vector<double> median_microseconds(const LoadedPlans& plans, const runtime::Operands& operands,
                                        const runtime::Queue& queue) {
  DeviceBuffer eviction = allocate(kEvictions * queue.context().device().target.l2_bytes);
  DeviceTimer timer;
  std::vector<std::vector<double>> times(plans.size());
  for (int round = -1; round < kRounds; ++round) {
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (!plans[i]->fits()) continue;
      plans[i]->prepare(queue, operands);  // the plan before has overwritten what this one derives
      eviction.fill(0, queue.stream());
      timer.start(queue.stream());
      plans[i]->replay(queue, operands);
      timer.stop(queue.stream());
      if (const double milliseconds = timer.milliseconds(); round >= 0) times[i].push_back(1000 * milliseconds);
    }
  }
  std::vector<double> medians;
  for (std::vector<double>& each : times) {
    std::ranges::sort(each);
    medians.push_back(each.empty() ? std::numeric_limits<double>::infinity() : each[kRounds / 2]);
  }
  return medians;
}

std::set<ir::Variable> variables_of(const ir::Graph& graph) {
  std::set<ir::Variable> variables;
  const auto collect = [&](const std::vector<ir::Size>& sizes) {
    for (const ir::Size& size : sizes) size.collect_variables(variables);
  };
  for (const ir::GraphInput& input : graph.inputs) {
    collect(input.spec.shape);
    collect(input.spec.strides);
  }
  for (const ir::GraphOutput& output : graph.outputs) collect(output.spec.strides);
  return variables;
}

}  // namespace

std::vector<Sample> samples_of(const ir::Graph& graph) {
  const std::set<ir::Variable> variables = variables_of(graph);
  if (variables.empty()) return {Sample()};
  std::vector<Sample> samples;
  // The first falls between the multiples of a tile, as most values do.
  for (const double share : {0.3, 1.0}) {
    Sample& sample = samples.emplace_back(variables.rbegin()->index + 1, 1);
    for (const ir::Variable& variable : variables) sample[variable.index] = ir::Size(variable).at_share(share);
  }
  return samples;
}

Stopwatch::Stopwatch(jit::KernelCache& cache, const Target& target, Stream stream, std::vector<Sample> samples)
    : cache_(cache), target_(target), stream_(stream), samples_(std::move(samples)) {
  try {
    const runtime::Queue queue(runtime::driver(), stream.handle());
    runtime::require_compatible(queue.context().device(), target.arch);
    if (queue.capturing()) throw CannotTune("the stream is being captured");
    const int share = queue.context().share().sm_count;
    if (const int all = queue.context().device().target.sm_count; share < all)
      throw CannotTune(fmt::format("the context has only {} of the GPU's {} SMs", share, all));
  } catch (const DeviceError& error) {
    throw CannotTune(error.what());
  }
}

std::vector<double> Stopwatch::time(const ir::Graph& graph, std::span<const plan::Plan* const> plans) const {
  std::vector<codegen::Source> sources;
  for (const plan::Plan* plan : plans) std::ranges::move(sources_of(*plan), std::back_inserter(sources));
  std::vector<std::shared_ptr<const jit::CompiledKernel>> kernels;
  for (jit::KernelCache::Result& result : cache_.get_all(sources, target_.arch))
    kernels.push_back(std::move(result.kernel));

  // Threads compile side by side, but would spoil each other's times.
  static auto* const gpu = new std::mutex;
  const std::lock_guard alone(*gpu);
  const runtime::Queue queue(runtime::driver(), stream_.handle());
  const runtime::RelaxedCaptureScope relaxed(queue.driver());
  LoadedPlans loaded;
  for (std::size_t first = 0; const plan::Plan* plan : plans) {
    const std::size_t count = plan->launches().size();
    loaded.push_back(std::make_shared<runtime::LoadedPlan>(queue, *plan, std::span(kernels).subspan(first, count)));
    first += count;
  }

  const Scratch scratch(graph, loaded, samples_, queue);
  std::vector<double> means(plans.size(), 1);
  for (const Sample& sample : samples_) {
    const std::vector<double> medians = median_microseconds(loaded, scratch.operands(sample), queue);
    for (std::size_t i = 0; i < means.size(); ++i)
      means[i] *= std::pow(medians[i], 1.0 / static_cast<double>(samples_.size()));
  }
  return means;
}

}  // namespace fusechain::api
