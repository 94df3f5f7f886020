// The machine: replays one job file under AddressSanitizer. A fault is printed, and the exit status is not zero.
#include <dlfcn.h>
#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <span>
#include <vector>

#include "emulator/job.hpp"
#include "emulator/machine/threads.hpp"

// Wide red zones catch an access that is a whole row out.
extern "C" const char* __asan_default_options() {
  return "detect_leaks=0:detect_stack_use_after_return=0:redzone=2048:quarantine_size_mb=16:print_legend=0";
}

namespace emu {
namespace {

constexpr unsigned kSecondsAllowed = 300;

// For the length of a launch, a buffer lives in an allocation of its own that ends with its last byte.
class Isolated {
 public:
  Isolated(char* image, Range range) : home_(image + range.offset), range_(range) {
    if (posix_memalign(&allocation_, kAllocationAlignment, lead() + range.bytes) != 0) fail("out of memory");
    std::memset(allocation_, kGarbageByte, lead());
    std::memcpy(data(), home_, range.bytes);
    __asan_poison_memory_region(allocation_, lead());
  }
  Isolated(const Isolated&) = delete;
  Isolated& operator=(const Isolated&) = delete;
  ~Isolated() {
    // AddressSanitizer cannot guard the few bytes before a misaligned start.
    if (std::any_of(data() - lead() % 8, data(), [](char byte) { return byte != static_cast<char>(kGarbageByte); })) {
      fail("out-of-bounds store just before a buffer of %zu bytes", range_.bytes);
    }
    std::memcpy(home_, data(), range_.bytes);
    std::free(allocation_);
  }

  [[nodiscard]] Range range() const { return range_; }
  [[nodiscard]] char* data() const { return static_cast<char*>(allocation_) + lead(); }

 private:
  [[nodiscard]] std::size_t lead() const { return range_.offset % kAllocationAlignment; }

  char* home_;
  Range range_;
  void* allocation_ = nullptr;
};

char* isolate(std::deque<Isolated>& buffers, char* image, Range range) {
  if (range.bytes == 0) return nullptr;
  for (const Isolated& buffer : buffers) {
    const Range other = buffer.range();
    if (other == range) return buffer.data();
    if (other.offset < range.offset + range.bytes && range.offset < other.offset + other.bytes) {
      fail("two buffers of one launch overlap");
    }
  }
  return buffers.emplace_back(image, range).data();
}

const Kernel& load_kernel(const Step& step) {
  void* library = dlopen(step.library.data(), RTLD_NOW);
  const void* symbol = library != nullptr ? dlsym(library, step.symbol.data()) : nullptr;
  if (symbol == nullptr) fail("%s", dlerror());
  return *static_cast<const Kernel*>(symbol);
}

void launch(const Step& step, char* image, std::uint64_t seed) {
  const Kernel& kernel = load_kernel(step);
  if (step.geometry.threads > kernel.max_threads) {
    fail("%d threads exceed the kernel's bound of %d", step.geometry.threads, kernel.max_threads);
  }
  if (step.blocks_per_sm > kernel.blocks_per_sm) {
    fail("the grid needs %d blocks per SM, but the kernel's bounds promise %d", step.blocks_per_sm,
         kernel.blocks_per_sm);
  }
  std::deque<Isolated> buffers;
  std::vector<Parameter> parameters;
  for (const Argument& argument : std::span(step.arguments).first(step.argument_count)) {
    char* address = isolate(buffers, image, argument.buffer);
    Parameter& parameter = parameters.emplace_back(argument.value);
    parameter.pointer.address = address;
    parameter.map.base = address + argument.map_offset;
  }
  run_grid(kernel, parameters.data(), step.geometry, seed);
}

void replay(const char* path) {
  const int file = open(path, O_RDWR);
  void* contents = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (contents == MAP_FAILED) fail("cannot map the job file %s", path);
  auto* job = static_cast<Job*>(contents);
  auto* steps = reinterpret_cast<Step*>(job + 1);
  auto* image = reinterpret_cast<char*>(steps + job->step_count);
  int launches = 0;
  for (const Step& step : std::span(steps, job->step_count)) {
    std::memset(image + step.zero.offset, 0, step.zero.bytes);
    if (step.geometry.blocks == 0) continue;
    std::fprintf(stderr, "launch %d\n", ++launches);
    launch(step, image, job->seed + launches);
  }
}

}  // namespace
}  // namespace emu

int main(int argc, char** argv) {
  if (argc != 2) emu::fail("expected the path of one job file");
  alarm(emu::kSecondsAllowed);
  emu::replay(argv[1]);
}
