// How the library behaves over the whole life of a process.

#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdlib>
#include <optional>
#include <string>

#include <fusechain/fusechain.hpp>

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

}  // namespace

TEST_CASE("compiling for a named target does not open the driver") {
  in_own_process([] {
    const Runtime runtime({.target = Target::named("sm_90"), .disk_cache_bytes = 0});
    static_program = runtime.jit(Chain::parse("x -> relu")).specialize({{"x", {f32, {4096}}}});
    CHECK(static_program->compile_counts().compiled == 1);
    CHECK(dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) == nullptr);
  });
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
