// Times a cold specialisation (planning, emitting and NVRTC) against NVRTC on a one-line kernel, then NVRTC's phases on
// a kernel of each family, and those kernels as one batch. Needs no GPU.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include <fmt/core.h>

#include <fusechain/fusechain.hpp>

#include "jit/compile.hpp"
#include "jit/kernel_cache.hpp"

namespace fc = fusechain;

namespace {

constexpr int kRepeats = 7;

double median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

double median_milliseconds(const std::function<void()>& work) {
  work();  // the first call also loads NVRTC
  std::vector<double> times;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  return median(times);
}

void report(const char* name, const char* text, const std::vector<fc::NamedSpec>& specs, fc::MatmulMode mode,
            double baseline) {
  const fc::Chain chain = fc::Chain::parse(text);
  const auto cold = [&] { return fc::Runtime({.target = fc::Target{}, .matmul = mode, .disk_cache_bytes = 0}); };
  const double planning = median_milliseconds([&] { static_cast<void>(cold().plan(chain, specs)); });
  const double total = median_milliseconds([&] { static_cast<void>(cold().specialize(chain, specs)); });
  fmt::print("{:<28}{:8.1f} ms {:6.1f}x   of which planning {:.1f} ms\n", name, total, total / baseline, planning);
}

/// The last kernel of a chain's plan, under the name of a row of the profile.
fc::codegen::Source kernel(const char* name, const char* text, const std::vector<fc::NamedSpec>& specs) {
  return {name, fc::Runtime({.target = fc::Target{}}).plan(fc::Chain::parse(text), specs).sources().back()};
}

std::vector<fc::codegen::Source> typical_kernels() {
  const fc::TensorSpec half{fc::bf16, {4096, 4096}};
  const fc::TensorSpec single{fc::f32, {4096, 4096}};
  return {
      kernel("pointwise", "x -> add(y) -> gelu", {{"x", half}, {"y", half}}),
      kernel("reduce", "x -> rms_norm([4096])", {{"x", half}}),
      kernel("portable", "x -> conv2d(w) -> relu",
             {{"x", {fc::f32, {1, 256, 14, 14}}}, {"w", {fc::f32, {1024, 256, 1, 1}}}}),
      kernel("hopper bf16", "x -> linear(w) -> gelu", {{"x", half}, {"w", half}}),
      kernel("hopper f32", "x -> linear(w) -> gelu", {{"x", single}, {"w", single}}),
      kernel("patch f32", "x -> conv2d(w, padding=1) -> relu",
             {{"x", {fc::f32, {32, 128, 28, 28}}}, {"w", {fc::f32, {128, 128, 3, 3}}}}),
  };
}

/// Prints the milliseconds of each phase, which NVRTC logs as "kernel.cu, PHASE, 12, ms", and returns their sum.
double profile(const fc::codegen::Source& source) {
  const std::array<std::string, 1> time_to_log = {"--time=-"};
  std::array<std::string, kRepeats> logs;
  for (std::string& log : logs) {
    log = fc::jit::compile(fc::jit::nvrtc(), source, fc::codegen::templates(), fc::Target{}.arch, time_to_log).log;
  }
  fmt::print("{:<28}", source.entry);
  double sum = 0;
  for (const std::string phase : {"Frontend,", "Optimizer,", "Translation,"}) {
    std::vector<double> times(logs.size());
    std::transform(logs.begin(), logs.end(), times.begin(),
                   [&](const std::string& log) { return std::stod(log.substr(log.find(phase) + phase.size())); });
    fmt::print("{:10.0f}", median(times));
    sum += median(times);
  }
  fmt::print("\n");
  return sum;
}

void profile_all(const fc::codegen::Source& one_line) {
  fmt::print("\n{:<28}{:>10}{:>10}{:>10}\n", "ms", "front end", "optimiser", "ptxas");
  profile(one_line);
  const std::vector<fc::codegen::Source> kernels = typical_kernels();
  double in_turn = 0;
  for (const fc::codegen::Source& source : kernels) in_turn += profile(source);
  const double together =
      median_milliseconds([&] { fc::jit::KernelCache({.disk_bytes = 0}).get_all(kernels, fc::Target{}.arch); });
  fmt::print("\n{} kernels take {:.0f} ms in turn, and {:.0f} ms as a batch on {} cores\n", kernels.size(), in_turn,
             together, std::thread::hardware_concurrency());
}

}  // namespace

int main() try {
  const fc::codegen::Source one_line{"one-line kernel",
                                     "extern \"C\" __global__ void one(float* x) { x[threadIdx.x] += 1; }"};
  const double baseline =
      median_milliseconds([&] { fc::jit::compile(fc::jit::nvrtc(), one_line, {}, fc::Target{}.arch); });
  fmt::print("{:<28}{:8.1f} ms\n", one_line.entry, baseline);

  report("instancenorm f32", "x -> instance_norm", {{"x", {fc::f32, {112, 64, 512, 512}}}}, fc::MatmulMode::split,
         baseline);
  const auto product = [&](const char* name, fc::DType dtype, fc::MatmulMode mode) {
    report(name, "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)",
           {{"x", {dtype, {1024, 8192}}},
            {"w", {dtype, {8192, 8192}}},
            {"b", {dtype, {8192}}},
            {"y", {dtype, {1024, 8192}}}},
           mode, baseline);
  };
  product("linear_instancenorm f32", fc::f32, fc::MatmulMode::split);
  product("linear_instancenorm tf32", fc::f32, fc::MatmulMode::tf32);
  product("linear_instancenorm bf16", fc::bf16, fc::MatmulMode::split);

  profile_all(one_line);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
