// How the library behaves over the whole life of a process.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <future>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "jit/helpers.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

/// Starts this executable afresh for the current test case alone, runs `body` there, and checks that it exits cleanly.
template <class Body>
void in_own_process(Body body) {
  constexpr const char* kMarker = "FUSECHAIN_TEST_IS_ALONE";
  if (std::getenv(kMarker) != nullptr) return body();

  const std::string name = Catch::getResultCapture().getCurrentTestName();
  const std::array<const char*, 3> arguments = {"/proc/self/exe", name.c_str(), nullptr};
  pid_t child = 0;
  setenv(kMarker, "1", 1);
  const int error = posix_spawn(&child, arguments[0], nullptr, nullptr, const_cast<char**>(arguments.data()), environ);
  unsetenv(kMarker);
  REQUIRE(error == 0);
  int status = 1;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(status == 0);
}

// Made before anything of the library's or the driver's, so destroyed after all of it.
std::optional<Program> static_program;
std::optional<DeviceBuffer> static_buffer;

Runtime uncached_runtime() { return Runtime({.target = Target::named("sm_90"), .disk_cache_bytes = 0}); }

/// Ends a child that hangs, so that its test fails instead.
void set_deadline() { alarm(120); }

/// One kernel whose compile spans many checks for an interrupt, even on a fast machine.
struct SlowCompile {
  Chain chain = Chain::parse("x -> linear(w) -> group_norm(64) -> gelu");
  std::vector<NamedSpec> specs = {{"x", {bf16, {1024, 4096}}}, {"w", {bf16, {4096, 4096}}}};
};

struct Stop {};

}  // namespace

TEST_CASE("compiling for a named target does not open the driver") {
  in_own_process([] {
    const Runtime runtime({.target = Target::named("sm_90"), .disk_cache_bytes = 0});
    static_program = runtime.jit(Chain::parse("x -> relu")).specialize({{"x", {f32, {4096}}}});
    CHECK(static_program->compile_counts().compiled == 1);
    CHECK(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) == nullptr);
  });
}

TEST_CASE("a child that is forked while another thread compiles can compile the same kernels") {
  const Function function = uncached_runtime().jit(Chain::parse("x -> relu"));
  const auto compiles = [&](std::int64_t size) { return !function.specialize({{"x", {f32, {size}}}}).ptx().empty(); };
  std::atomic<std::int64_t> current = 0;
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) compiles(++current);
  });
  for (std::int64_t round = 1; round <= 4; ++round) {
    while (current < round) std::this_thread::yield();
    CHECK(succeeds(start_child([&] {
      set_deadline();
      return compiles(current);
    })));
  }
}

TEST_CASE("a child that is forked while other threads take the library's locks finds them free") {
  const Runtime runtime = uncached_runtime();
  const Function function = runtime.jit(Chain::parse("x -> relu"));
  const auto use = [&] {
    return function.specialize({{"x", {f32, {8}}}}).compile_counts().compiled == 1 && runtime.counters().compiled == 1;
  };
  REQUIRE(use());
  const std::jthread busy([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) use();
  });
  for (int round = 0; round < 50; ++round) {
    REQUIRE(succeeds(start_child([&] {
      set_deadline();
      return use();
    })));
  }
}

TEST_CASE("a child of a process that has started CUDA plans for its GPU, and is told why it cannot launch") {
  const FakeGpu gpu({Target::named("sm_80")});
  CHECK(succeeds(start_child([] {
    const Program program = Runtime().plan(Chain::parse("x -> relu"), {{"x", {f32, {8}}}});
    try {
      program.prepare();
    } catch (const DeviceError& error) {
      return program.target().arch == 80 && !gpu_available() &&
             std::string(error.what()).find("forked") != std::string::npos;
    }
    return false;
  })));
}

TEST_CASE("the process exits cleanly while a detached thread is in its first compile") {
  for (int round = 0; round < 3; ++round) {
    in_own_process([] {
      static std::atomic<int> waits = 0;
      set_deadline();
      std::thread([] {
        const InterruptScope scope([] { ++waits; });
        const Function function = uncached_runtime().jit(Chain::parse("x -> linear(w) -> softmax(1)"));
        for (std::int64_t n = 64;; n += 8) (void)function.specialize({{"x", {f32, {n, 64}}}, {"w", {f32, {64, 64}}}});
      }).detach();
      while (waits < 3) std::this_thread::yield();
    });
  }
}

TEST_CASE("the first compile leaves a signal to the caller's handler and keeps its flags") {
  in_own_process([] {
    static std::atomic<int> handled = 0;
    struct sigaction action {};
    action.sa_flags = SA_SIGINFO;
    action.sa_sigaction = [](int, siginfo_t*, void*) { ++handled; };
    sigaction(SIGINT, &action, nullptr);

    const SlowCompile slow;
    const Program program = uncached_runtime().plan(slow.chain, slow.specs);
    int checks = 0;
    const InterruptScope scope([&] {
      if (++checks > 2) std::raise(SIGINT);
    });
    REQUIRE(program.ptx().size() == 1);
    CHECK(handled == checks - 2);
    sigaction(SIGINT, nullptr, &action);
    CHECK((action.sa_flags & (SA_SIGINFO | SA_RESTART)) == SA_SIGINFO);
  });
}

TEST_CASE("an interrupted compile leaves the function usable, also for a thread that was waiting for it") {
  const Runtime runtime = uncached_runtime();
  const SlowCompile slow;
  const Function function = runtime.jit(slow.chain);
  const auto specialize = [&] { return function.specialize(slow.specs); };
  std::future<Program> other;
  int checks = 0;
  const InterruptScope scope([&] {
    if (++checks == 1) other = std::async(std::launch::async, specialize);
    if (checks == 3) throw Stop{};
  });
  CHECK_THROWS_AS(specialize(), Stop);
  CHECK(other.get().compile_counts().compiled == 1);
  CHECK(specialize().ptx().size() == 1);
  CHECK(runtime.counters().compiled == 1);
}

TEST_CASE("NVIDIA_TF32_OVERRIDE=0 gives every tf32 product the default mode") {
  const auto sources = [](const char* text, MatmulMode mode) {
    const Runtime runtime({.target = Target::named("sm_90"), .matmul = mode});
    return runtime.plan(Chain::parse(text), {{"x", {f32, {256, 256}}}, {"w", {f32, {256, 256}}}}).sources();
  };
  const bool forbidden = GENERATE(true, false);
  const ScopedVariable setting("NVIDIA_TF32_OVERRIDE", forbidden ? "0" : "1");
  const std::vector<std::string> full = sources("x -> linear(w)", MatmulMode::split);
  CHECK((sources("x -> linear(w)", MatmulMode::tf32) == full) == forbidden);
  CHECK((sources(R"(x -> linear(w, mode="tf32"))", MatmulMode::fma) == full) == forbidden);
  CHECK(sources("x -> linear(w)", MatmulMode::fma) != full);
}

TEST_CASE("a static program and buffer that have been used exit cleanly", "[gpu]") {
  in_own_process([] {
    static_program = Runtime().specialize(Chain::parse("x -> sub(x -> mean)"), {{"x", {f32, {1 << 22}}}});
    const std::size_t bytes = static_program->spec("x").bytes();
    const DevicePointer start = static_buffer.emplace(2 * bytes);
    static_program->launch_by_slot({start, start.advanced(bytes)});
    CHECK_NOTHROW(Stream().synchronize());
  });
}

}  // namespace fusechain::test
