// Times a cold specialisation (planning, emitting and NVRTC) against NVRTC on a one-line kernel. Needs no GPU.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <vector>

#include <fmt/core.h>

#include <fusechain/fusechain.hpp>

#include "jit/compile.hpp"

namespace fc = fusechain;

namespace {

constexpr int kRepeats = 7;

double median_milliseconds(const std::function<void()>& work) {
  work();  // the first call also loads NVRTC
  std::vector<double> times;
  for (int repeat = 0; repeat < kRepeats; ++repeat) {
    const auto start = std::chrono::steady_clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count());
  }
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

void report(const char* name, const char* text, const std::vector<fc::NamedSpec>& specs, fc::MatmulMode mode,
            double baseline) {
  const fc::Chain chain = fc::Chain::parse(text);
  const auto cold = [&] { return fc::Runtime({.target = fc::Target{}, .matmul = mode, .disk_cache_bytes = 0}); };
  const double planning = median_milliseconds([&] { static_cast<void>(cold().plan(chain, specs)); });
  const double total = median_milliseconds([&] { static_cast<void>(cold().specialize(chain, specs)); });
  fmt::print("{:<28}{:8.1f} ms {:6.1f}x   of which planning {:.1f} ms\n", name, total, total / baseline, planning);
}

}  // namespace

int main() try {
  const fc::codegen::Source one_line{"one", "extern \"C\" __global__ void one(float* x) { x[threadIdx.x] += 1; }"};
  const double baseline =
      median_milliseconds([&] { fc::jit::compile(fc::jit::nvrtc(), one_line, {}, fc::Target{}.arch); });
  fmt::print("{:<28}{:8.1f} ms\n", "one-line kernel", baseline);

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
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "%s\n", error.what()));
  return 1;
}
