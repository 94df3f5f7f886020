// The entry point of every test executable. Without a GPU, cases tagged [gpu] never run: asking for them exits with
// the status that ctest reports as skipped, and any other selection leaves them out.

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <vector>

#include "support/environment.hpp"

int main(int argc, char** argv) {
  constexpr int kSkipped = 77;
  setenv("FUSECHAIN_CACHE_DIR", (fusechain::test::checkout() / "cache").c_str(), /*overwrite=*/0);

  std::vector<const char*> arguments(argv, argv + argc);
  const auto given = [&](std::string_view word) { return std::count(arguments.begin(), arguments.end(), word) > 0; };
  if (!given("~[gpu]") && !fusechain::test::has_gpu()) {
    std::fputs("No GPU: skipping the cases tagged [gpu].\n", stderr);
    if (given("[gpu]")) return kSkipped;
    arguments.push_back("~[gpu]");
  }
  // Catch2 2 returns the number of failures, which must not be taken for kSkipped.
  return Catch::Session().run(static_cast<int>(arguments.size()), arguments.data()) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

// NVRTC is not instrumented, so ThreadSanitizer cannot see how its threads hand each other the locks that it allocates.
// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming, cert-dcl37-c, cert-dcl51-cpp)
extern "C" const char* __tsan_default_suppressions() { return "race:libnvrtc.so"; }
