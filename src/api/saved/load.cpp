#include <algorithm>
#include <map>
#include <numeric>
#include <tuple>
#include <utility>

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <fusechain/error.hpp>

#include "api/saved/contents.hpp"
#include "api/saved/saved.hpp"

namespace fusechain::api::saved {
namespace {

using Kernel = std::shared_ptr<const jit::CompiledKernel>;

bool has_slots_of(const Calls& calls, const Chain& chain) {
  const auto is_same = [](const ir::GraphInput& own, const ChainInput& input) {
    return own.name == input.name && own.is_scalar == input.is_scalar;
  };
  return std::ranges::equal(calls.inputs, chain.inputs(), is_same) &&
         std::ranges::equal(calls.outputs, chain.outputs(), {}, &ir::GraphOutput::name);
}

/// Gives its launches their sources, and adds their kernels to `used`.
plan::Plan with_sources(Plan saved, const std::vector<Kernel>& kernels, Executable::Kernels& used) {
  auto position = saved.kernels.begin();
  for (std::vector<plan::Step>* steps : {&saved.plan.preparation, &saved.plan.steps}) {
    for (plan::Step& step : *steps) {
      auto* launch = std::get_if<plan::Launch>(&step);
      if (launch == nullptr) continue;
      const Kernel& kernel = used.emplace_back(kernels[*position++]);
      launch->saved_source = {kernel, &kernel->source};
    }
  }
  return std::move(saved.plan);
}

class Finder {
 public:
  Finder(const std::shared_ptr<Services>& services, Contents contents, std::string path) : path_(std::move(path)) {
    std::vector<Kernel> kernels;
    for (jit::CompiledKernel& kernel : contents.kernels)
      kernels.push_back(std::make_shared<const jit::CompiledKernel>(std::move(kernel)));
    for (auto& [calls, plans, positions] : contents.programs) {
      Executable::Kernels used;
      std::vector<plan::Plan> whole;
      for (Plan& plan : plans) whole.push_back(with_sources(std::move(plan), kernels, used));
      const Executable::Origin origin = {contents.chain, contents.matmul, true};
      entries_.push_back({calls, std::make_shared<Executable>(services, origin, calls, calls.target,
                                                              Variants(std::move(whole), positions), used)});
    }
  }

  PlanTable::Match operator()(SlotSpecs specs, const Target& gpu) const {
    const Entry* best = nullptr;
    std::vector<std::int64_t> values;
    for (const Entry& entry : entries_) {
      if (best != nullptr && merit(entry.calls, gpu) <= merit(best->calls, gpu)) continue;
      if (auto found = match(entry.calls, specs)) best = &entry, values = std::move(*found);
    }
    if (best == nullptr) refuse(specs);
    std::vector<ExtentInfo> extents = best->calls.extents;
    for (std::size_t i = 0; i < extents.size(); ++i) {
      if (extents[i].range.least < extents[i].range.most) extents[i].value = values[i] * extents[i].range.step;
    }
    return {best->executable, std::move(values), std::move(extents)};
  }

 private:
  struct Entry {
    Calls calls;
    std::shared_ptr<Executable> executable;
  };

  /// It should run on the GPU, and then be made for it. A plan for multiples has wider vectors than one for all values,
  /// and one for few values suits them better.
  static std::tuple<bool, int, bool, double, double> merit(const Calls& calls, const Target& gpu) {
    const bool runs =
        runtime::runs_on(gpu, calls.target.arch) && calls.target.shared_bytes_per_block <= gpu.shared_bytes_per_block;
    double steps = 1;
    double breadth = 1;
    for (const auto& [range, value, fixed_by] : calls.extents) {
      steps *= static_cast<double>(range.step);
      breadth *= static_cast<double>(range.most) - static_cast<double>(range.least) + 1;
    }
    for (std::size_t slot = 0; slot < calls.slots(); ++slot) {
      for (const ir::Size& stride : calls.spec(slot).strides)
        steps += static_cast<double>(std::gcd(stride.divisor(), std::int64_t{plan::kVectorBytes}));
    }
    return {runs, runs ? calls.target.arch : 0, calls.target == gpu, steps, -breadth};
  }

  [[noreturn]] void refuse(SlotSpecs specs) const {
    const Calls& first = entries_[0].calls;
    const std::vector<Slot>& slots = entries_[0].executable->signature().slots();
    std::vector<std::string> given;
    std::vector<std::string> saved;
    for (std::size_t slot = 0; slot < specs.size(); ++slot) {
      if (specs[slot] == nullptr) continue;
      given.push_back(fmt::format("{}={}", slots[slot].name, to_string(*specs[slot])));
      saved.push_back(fmt::format("{}={}", slots[slot].name, to_string(first.spec(slot).at(first.values))));
    }
    std::map<std::string, ExtentRange> spans;
    for (const Entry& entry : entries_) {
      for (const auto& [range, value, fixed_by] : entry.calls.extents) {
        ExtentRange& span = spans.try_emplace(range.name, range.name, range.least, range.most, 0).first->second;
        span.step = std::gcd(span.step, range.least < range.most ? range.step : range.least);
        span.least = std::min(span.least, range.least), span.most = std::max(span.most, range.most);
      }
    }
    for (const auto& [name, span] : spans) {
      const bool skips = span.step > 1 && span.least < span.most;
      saved.push_back(fmt::format("{} within {} to {}{}", name, span.least, span.most,
                                  skips ? fmt::format(" in steps of {}", span.step) : ""));
    }
    throw InputError(fmt::format("'{}' has no program for {}; those that it has take the like of {}", path_,
                                 fmt::join(given, ", "), fmt::join(saved, ", ")));
  }

  std::string path_;
  std::vector<Entry> entries_;
};

}  // namespace

std::shared_ptr<PlanTable> load(const std::shared_ptr<Services>& services, const std::string& path) {
  Contents contents = read_file(path);
  const Chain chain = Chain::parse(contents.chain);
  if (!std::ranges::all_of(contents.programs, [&](const Program& each) { return has_slots_of(each.calls, chain); }))
    throw InputError(fmt::format("'{}' has been altered: its programs are not those of its chain", path));
  return std::make_shared<PlanTable>(services, chain, Finder(services, std::move(contents), path));
}

}  // namespace fusechain::api::saved
