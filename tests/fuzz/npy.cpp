// Any file is read to its end, or refused as bad input.
#include "cli/npy.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <string>

#include <fusechain/error.hpp>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const int kFile = memfd_create("fuzzed.npy", 0);
  if (ftruncate(kFile, 0) != 0 || pwrite(kFile, data, size, 0) != static_cast<ssize_t>(size)) std::abort();
  try {
    fusechain::cli::NpyReader reader("/proc/self/fd/" + std::to_string(kFile));
    reader.read(reader.spec());
  } catch (const fusechain::InputError&) {
    return 0;
  }
  return 0;
}
