#include <fusechain/environment.hpp>

#include <fusechain/error.hpp>

#include "jit/nvrtc_library.hpp"
#include "runtime/driver.hpp"

namespace fusechain {

std::string_view version() { return FUSECHAIN_VERSION; }

Environment environment() {
  Environment found;
  try {
    found.nvrtc_version = to_string(jit::nvrtc().version);
    found.nvrtc_path = jit::nvrtc().path;
  } catch (const CompileError& error) {
    found.nvrtc_problem = error.what();
  }
  try {
    found.driver_version = runtime::driver().version();
    found.devices = runtime::driver().devices();
  } catch (const DeviceError& error) {
    found.driver_problem = error.what();
  }
  return found;
}

bool gpu_available() { return runtime::find_driver() != nullptr; }

void add_nvrtc_search_path(std::string_view folder) { jit::add_nvrtc_folder(std::string(folder)); }

}  // namespace fusechain
