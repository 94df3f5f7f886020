#include "jit/nvrtc_library.hpp"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "process/lifetime.hpp"

namespace fusechain::jit {
namespace {

namespace fs = std::filesystem;

constinit process::Mutex added_folders_mutex;

/// Needs `added_folders_mutex`.
std::vector<std::string>& added_folders() {
  static auto& folders = *new std::vector<std::string>;
  return folders;
}

std::string environment_variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <class Function>
void resolve(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  if (function == nullptr) throw CompileError(fmt::format("it has no {}", symbol));
}

/// NVRTC opens its builtins by bare name, which fails for a folder off the loader's path unless they are already open.
void preload_builtins(const Nvrtc& nvrtc) {
  const fs::path path = fs::path(nvrtc.path).replace_filename("libnvrtc-builtins.so." + to_string(nvrtc.version));
  dlopen(path.c_str(), RTLD_LAZY | RTLD_LOCAL);
}

Nvrtc read_library(void* library) {
  Nvrtc nvrtc;
#define FUSECHAIN_RESOLVE(member, symbol, parameters) resolve(library, #symbol, nvrtc.member);
  FUSECHAIN_NVRTC_FUNCTIONS(FUSECHAIN_RESOLVE)
#undef FUSECHAIN_RESOLVE
  resolve(library, "nvrtcGetErrorString", nvrtc.error_string);
  nvrtc.set_flow_callback = reinterpret_cast<decltype(nvrtc.set_flow_callback)>(dlsym(library, "nvrtcSetFlowCallback"));

  nvrtc.get_version(&nvrtc.version.major, &nvrtc.version.minor);
  if (!nvrtc.version.at_least(12, 0)) throw CompileError("it is version " + to_string(nvrtc.version));

  int arch_count = 0;
  nvrtc.get_arch_count(&arch_count);
  nvrtc.archs.resize(static_cast<std::size_t>(arch_count));
  if (nvrtc.archs.empty() || nvrtc.get_archs(nvrtc.archs.data()) != 0) throw CompileError("it lists no architecture");

  if (Dl_info info; dladdr(reinterpret_cast<void*>(nvrtc.get_version), &info) != 0) nvrtc.path = info.dli_fname;
  preload_builtins(nvrtc);
  return nvrtc;
}

}  // namespace

std::string to_string(NvrtcVersion version) { return fmt::format("{}.{}", version.major, version.minor); }

Nvrtc open_nvrtc(const std::vector<std::string>& candidates) {
  std::string refusals;
  for (const std::string& candidate : candidates) {
    void* library = dlopen(candidate.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (library == nullptr) {
      refusals += fmt::format("\n  {}", dlerror());
      continue;
    }
    try {
      return read_library(library);
    } catch (const CompileError& error) {
      refusals += fmt::format("\n  {}: {}", candidate, error.what());
      dlclose(library);
    }
  }
  throw CompileError(
      "NVRTC 12.0 or newer was not found. Install the CUDA toolkit or NVIDIA's nvidia-cuda-nvrtc wheel, and if need "
      "be set FUSECHAIN_NVRTC to the library or its folder. Tried:" +
      refusals);
}

std::vector<std::string> nvrtc_candidates() {
  std::vector<std::string> candidates;
  const auto add_folder = [&](const fs::path& folder) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) candidates.push_back(folder / name);
  };
  const auto add_toolkit = [&](const fs::path& root) {
    if (root.empty()) return;
    for (const char* folder : {"lib64", "lib"}) add_folder(root / folder);
  };

  if (const std::string chosen = environment_variable("FUSECHAIN_NVRTC"); !chosen.empty()) {
    if (std::error_code ignored; !fs::is_directory(chosen, ignored)) return {chosen};
    add_folder(chosen);
    return candidates;
  }
  {
    const std::lock_guard lock(added_folders_mutex);
    for (const std::string& folder : added_folders()) add_folder(folder);
  }
  add_toolkit(environment_variable("CUDA_HOME"));
  add_toolkit(environment_variable("CUDA_PATH"));
  add_folder("");
#ifdef FUSECHAIN_NVRTC_DIR
  add_folder(FUSECHAIN_NVRTC_DIR);
#endif
  add_toolkit("/usr/local/cuda");
  return candidates;
}

void add_nvrtc_folder(std::string folder) {
  const std::lock_guard lock(added_folders_mutex);
  added_folders().push_back(std::move(folder));
}

const Nvrtc& nvrtc() {
  static constinit process::OpenedOnce<Nvrtc> library;
  return library.get([] { return open_nvrtc(nvrtc_candidates()); });
}

}  // namespace fusechain::jit
