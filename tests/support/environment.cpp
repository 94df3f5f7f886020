#include "support/environment.hpp"

#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <string>
#include <system_error>

namespace fusechain::test {
namespace {

bool driver_reports_gpu() {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return false;
  auto* init = reinterpret_cast<int (*)(unsigned)>(dlsym(driver, "cuInit"));
  auto* device_count = reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDeviceGetCount"));
  int count = 0;
  return init != nullptr && device_count != nullptr && init(0) == 0 && device_count(&count) == 0 && count > 0;
}

}  // namespace

std::filesystem::path checkout() {
  if (const char* path = std::getenv("FUSECHAIN_CHECKOUT")) return path;
  return std::filesystem::exists(FUSECHAIN_CHECKOUT) ? FUSECHAIN_CHECKOUT : std::filesystem::current_path();
}

bool has_gpu() {
  static const bool found = [] {
    const pid_t child = fork();
    if (child == 0) _exit(driver_reports_gpu() ? 0 : 1);
    int status = 1;
    return child > 0 && waitpid(child, &status, 0) == child && status == 0;
  }();
  return found;
}

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "fusechain-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) throw std::system_error(errno, std::generic_category(), name);
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace fusechain::test
