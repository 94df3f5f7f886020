#include <fmt/core.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>

#include <fusechain/error.hpp>
#include <fusechain/runtime.hpp>

#include "api/variants.hpp"
#include "emulator/job.hpp"
#include "emulator/process.hpp"
#include "kernels/back_ends.hpp"

namespace fusechain::test {
namespace {

constexpr auto kHang = std::chrono::seconds(15);

// A device copy of a binding, with garbage on both sides that must survive.
class Guarded {
 public:
  explicit Guarded(const emu::Binding& binding) : start_(kGuardBytes + binding.shift), size_(binding.bytes.size()) {
    const std::string image = guard(start_) + binding.bytes + guard(kGuardBytes);
    buffer_ = DeviceBuffer(image.size());
    buffer_.upload(image.data(), image.size());
  }

  [[nodiscard]] DevicePointer pointer() const { return DevicePointer(buffer_).advanced(start_); }

  [[nodiscard]] std::string download(const std::string& name) const {
    std::string image(buffer_.size(), '\0');
    buffer_.download(image.data(), image.size());
    if (!image.starts_with(guard(start_)) || !image.ends_with(guard(kGuardBytes))) {
      throw Error(fmt::format("memory just outside {} was written", name));
    }
    return image.substr(start_, size_);
  }

 private:
  static constexpr std::size_t kGuardBytes = 4096;
  static std::string guard(std::size_t bytes) { return std::string(bytes, char(emu::kGarbageByte)); }

  std::size_t start_;
  std::size_t size_;
  DeviceBuffer buffer_;
};

emu::Bindings launch(const Program& program, emu::Bindings bindings) {
  std::vector<emu::Binding*> by_slot;
  for (emu::Binding& binding : bindings.inputs) by_slot.push_back(&binding);
  for (emu::Binding& binding : bindings.outputs) by_slot.push_back(&binding);

  std::vector<Guarded> buffers;
  std::vector<Argument> arguments;
  for (std::size_t slot = 0; slot < by_slot.size(); ++slot) {
    const DevicePointer pointer = buffers.emplace_back(*by_slot[slot]).pointer();
    const bool is_scalar = program.slots()[slot].kind == Slot::Kind::scalar;
    arguments.push_back(is_scalar ? Argument(by_slot[slot]->scalar) : Argument(pointer));
  }
  const auto output_slot = [&] { return bindings.inputs.size() + bindings.in_place->first; };
  if (bindings.in_place) arguments[output_slot()] = arguments[bindings.in_place->second];
  const Guarded workspace({std::string(program.workspace_bytes(), char(emu::kGarbageByte))});
  program.launch_by_slot(arguments, {}, {workspace.pointer(), program.workspace_bytes()});
  Stream().synchronize();

  static_cast<void>(workspace.download("the workspace"));
  for (std::size_t slot = 0; slot < by_slot.size(); ++slot) {
    by_slot[slot]->bytes = buffers[slot].download(program.slots()[slot].name);
  }
  if (bindings.in_place) by_slot[output_slot()]->bytes = by_slot[bindings.in_place->second]->bytes;
  return bindings;
}

// Gives the GPU to one case at a time, so that a crash or a hang is blamed on the right one.
class Gpu {
 public:
  [[nodiscard]] bool is_ruined() const { return ruined_; }

  emu::Bindings run(const Case& test, const Program& program, const emu::Bindings& before) {
    const std::lock_guard lock(mutex_);
    if (ruined_) throw Error("not run: an earlier case crashed");
    auto result = std::async(std::launch::async, launch, std::cref(program), before);
    if (result.wait_for(kHang) == std::future_status::timeout) {
      fmt::print(stderr, "\nFAILED FUSECHAIN_CASE='{}'\n{}it hangs\n", to_string(test), program.explain());
      std::_Exit(EXIT_FAILURE);
    }
    try {
      return result.get();
    } catch (const DeviceError&) {
      // A refused launch leaves the context usable; after a crash, this throws too.
      ruined_ = true;
      Stream().synchronize();
      ruined_ = false;
      throw;
    }
  }

 private:
  std::mutex mutex_;
  std::atomic<bool> ruined_ = false;
};

Program compile(const Case& test, const Target& target) {
  const Runtime runtime(test.runtime_options(target));
  const std::vector<NamedSpec> specs = test.specs();
  if (!test.misaligned) return runtime.specialize(test.parse_chain(), specs);
  Program program = runtime.plan(test.parse_chain(), specs);
  program.compile_fallbacks();
  return program;
}

}  // namespace

std::vector<Verdict> compile_for_gpu(const std::vector<Case>& cases) {
  std::vector<Verdict> verdicts(cases.size());
  emu::parallel_for(cases.size(), [&](std::size_t i) {
    verdicts[i] = attempt(cases[i], {}, [&] {
      Verdict verdict;
      verdict.launches = compile(cases[i], Target{}).launches();
      return verdict;
    });
  });
  return verdicts;
}

std::vector<Verdict> run_on_gpu(const std::vector<Case>& cases) {
  const Target target = Runtime().target();
  Gpu gpu;
  std::vector<Verdict> verdicts(cases.size(), {"not run"});
  emu::parallel_for(cases.size(), [&](std::size_t i) {
    if (gpu.is_ruined()) return;
    const Case& test = cases[i];
    plan::Plan plan;
    verdicts[i] = attempt(test, plan, [&] {
      const Trial trial(test);
      // The plan that the runtime will choose, with the aliases that all of its fallbacks allow.
      const api::PlanTable::Match match = plan_case(test, target);
      const api::Variants& variants = match.executable->variants();
      plan = variants.get(!test.misaligned, true);
      const Program program = compile(test, target);
      const emu::Bindings after = gpu.run(test, program, trial.before(variants.all()));
      Verdict verdict = trial.judge(plan, after);
      if (gpu.run(test, program, trial.before(variants.all())) != after)
        verdict.failure += "a second launch gave other bits\n";
      return verdict;
    });
  });
  return verdicts;
}

}  // namespace fusechain::test
