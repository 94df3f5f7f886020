// Times what the library adds on the host: a disk hit beside a cold compile and, with a GPU, warm launches beside the
// driver's own cuLaunchKernelEx.
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>
#include <string>
#include <utility>
#include <vector>

#include <fmt/core.h>

#include <fusechain/fusechain.hpp>

#include "runtime/scopes.hpp"

namespace fc = fusechain;
namespace cu = fusechain::runtime::cu;

namespace {

using Clock = std::chrono::steady_clock;

double microseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

/// The median of what `measure` returns, after a first call that may load and allocate.
template <class Measure>
double median(int repeats, Measure measure) {
  measure();
  std::vector<double> values(static_cast<std::size_t>(repeats));
  std::generate(values.begin(), values.end(), measure);
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

/// Both figures are for a new Runtime, so they include planning.
void report_disk_hit(const char* name, const char* text, const std::vector<fc::NamedSpec>& specs) {
  const fc::Chain chain = fc::Chain::parse(text);
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / fmt::format("fusechain-overhead-{}", getpid());
  const auto specialize = [&](bool cold) {
    if (cold) std::filesystem::remove_all(folder);
    const auto start = Clock::now();
    const fc::Runtime runtime({.target = fc::Target{}, .cache_dir = folder.string(), .never_compile = !cold});
    static_cast<void>(runtime.specialize(chain, specs));
    return microseconds_since(start) / 1000;
  };
  const double cold = median(3, [&] { return specialize(true); });
  const double hit = median(21, [&] { return specialize(false); });
  std::filesystem::remove_all(folder);
  fmt::print("{:<24}cold {:7.1f} ms, disk hit {:6.2f} ms: {:.0f} times faster\n", name, cold, hit, cold / hit);
}

constexpr int kCalls = 200;  // few enough for the driver's queue, so that no launch waits for the GPU

template <class Call>
double microseconds_per_call(Call call) {
  return median(101, [&] {
    fc::Stream().synchronize();
    const auto start = Clock::now();
    for (int i = 0; i < kCalls; ++i) call();
    return microseconds_since(start) / kCalls;
  });
}

/// Times the very call of cuLaunchKernelEx that `launch` makes, by repeating it while its arguments are alive.
template <class Launch>
double raw_microseconds(Launch launch) {
  static const auto kLaunchKernel = fc::runtime::driver().launch_kernel;
  static double result = 0;
  fc::runtime::Driver& driver = const_cast<fc::runtime::Driver&>(fc::runtime::driver());  // NOLINT(*-const-cast)
  driver.launch_kernel = [](const cu::LaunchConfig* config, cu::Function function, void** arguments, void** extra) {
    result = microseconds_per_call([&] { kLaunchKernel(config, function, arguments, extra); });
    return kLaunchKernel(config, function, arguments, extra);
  };
  launch();
  driver.launch_kernel = kLaunchKernel;
  return result;
}

void report_launches() {
  const fc::runtime::ContextScope current(fc::runtime::driver(), cu::Stream{});
  const fc::TensorSpec spec(fc::f32, {32, 256});
  const fc::DeviceBuffer x(spec.bytes());
  const fc::DeviceBuffer y(spec.bytes());
  const fc::DeviceBuffer out(spec.bytes());
  const fc::Function function = fc::Runtime().jit(fc::Chain::parse("x -> instance_norm -> add(y) -> mul(y)"));
  const fc::Program program = function.specialize({{"x", spec}, {"y", spec}});
  const auto launch = [&] { program.launch({{"x", x}, {"y", y}, {"out", out}}); };
  const auto call = [&] { function({{"x", {x, spec}}, {"y", {y, spec}}, {"out", {out, spec}}}); };

  const double raw = raw_microseconds(launch);
  fmt::print("{:<24}{:.2f} us\n", "cuLaunchKernelEx", raw);
  const auto report = [&](const char* name, double time) {
    fmt::print("{:<24}{:.2f} us ({:+.2f})\n", name, time, time - raw);
  };
  report("Program::launch", microseconds_per_call(launch));
  report("Function call", microseconds_per_call(call));
  fc::Stream().synchronize();
}

}  // namespace

int main() try {
  report_disk_hit("swiglu", "x -> silu -> mul(y)", {{"x", {fc::f32, {8192, 14336}}}, {"y", {fc::f32, {8192, 14336}}}});
  report_disk_hit("instancenorm", "x -> instance_norm", {{"x", {fc::f32, {112, 64, 512, 512}}}});
  report_disk_hit("linear_instancenorm", "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)",
                  {{"x", {fc::bf16, {1024, 8192}}},
                   {"w", {fc::bf16, {8192, 8192}}},
                   {"b", {fc::bf16, {8192}}},
                   {"y", {fc::bf16, {1024, 8192}}}});
  if (fc::gpu_available()) {
    report_launches();
  } else {
    fmt::print("No GPU: launches were not timed.\n");
  }
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
