#include <fmt/core.h>

#include <cstdio>
#include <cstdlib>
#include <exception>
#include <new>

#include <fusechain/error.hpp>

#include "cli/arguments.hpp"
#include "cli/commands.hpp"

namespace {

constexpr int kBadInput = 2;

int fail(int status, const char* message) {
  std::fflush(stdout);
  fmt::print(stderr, "fusechain: {}\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (const auto arguments = fusechain::cli::parse_arguments(argc, argv)) fusechain::cli::execute(*arguments);
    return std::fflush(stdout) == 0 ? EXIT_SUCCESS : fail(EXIT_FAILURE, "cannot write to standard output");
  } catch (const fusechain::InputError& error) {
    return fail(kBadInput, error.what());
  } catch (const std::bad_alloc&) {
    return fail(EXIT_FAILURE, "out of host memory");
  } catch (const std::exception& error) {
    return fail(EXIT_FAILURE, error.what());
  }
}
