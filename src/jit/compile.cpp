#include "jit/compile.hpp"

#include <algorithm>
#include <clocale>
#include <csignal>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "process/lifetime.hpp"

namespace fusechain::jit {
namespace {

/// Early releases of NVRTC 12 change the process's locale (12.1 resets LC_NUMERIC). The last compile to finish puts it
/// back.
class LocaleGuard {
 public:
  LocaleGuard() {
    const std::lock_guard lock(shared().mutex);
    if (shared().compiles++ == 0) shared().locale = std::setlocale(LC_ALL, nullptr);
  }
  LocaleGuard(const LocaleGuard&) = delete;
  LocaleGuard& operator=(const LocaleGuard&) = delete;
  ~LocaleGuard() {
    const std::lock_guard lock(shared().mutex);
    if (--shared().compiles == 0 && shared().locale != std::setlocale(LC_ALL, nullptr)) {
      std::setlocale(LC_ALL, shared().locale.c_str());
    }
  }

 private:
  struct Shared {
    std::mutex mutex;
    int compiles = 0;
    std::string locale;
  };
  static Shared& shared() {
    static auto* const instance = new Shared;
    return *instance;
  }
};

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers(strings.size());
  std::transform(strings.begin(), strings.end(), pointers.begin(), [](const std::string& s) { return s.c_str(); });
  return pointers;
}

std::string without_terminator(std::string text) {
  text.erase(text.find_last_not_of('\0') + 1);
  return text;
}

/// NVRTC asks between its passes.
int cancel_at_exit(void* /*payload*/, void* /*reserved*/) { return process::exiting() ? 1 : 0; }

class NvrtcProgram {
 public:
  NvrtcProgram(const Nvrtc& nvrtc, const std::string& source, std::span<const codegen::Header> headers)
      : nvrtc_(nvrtc) {
    std::vector<std::string> paths;
    std::vector<std::string> texts;
    for (const codegen::Header& header : headers) {
      paths.emplace_back(header.path);
      texts.emplace_back(header.text);
    }
    check(nvrtc_.create_program(&handle_, source.c_str(), "kernel.cu", static_cast<int>(headers.size()),
                                c_strings(texts).data(), c_strings(paths).data()));
  }
  NvrtcProgram(const NvrtcProgram&) = delete;
  NvrtcProgram& operator=(const NvrtcProgram&) = delete;
  ~NvrtcProgram() { nvrtc_.destroy_program(&handle_); }

  /// Returns NVRTC's status.
  int compile(const std::vector<std::string>& options) {
    std::optional<LocaleGuard> guard;
    if (!nvrtc_.version.at_least(12, 9)) guard.emplace();
    if (nvrtc_.set_flow_callback != nullptr) nvrtc_.set_flow_callback(handle_, cancel_at_exit, nullptr);
    return nvrtc_.compile_program(handle_, static_cast<int>(options.size()), c_strings(options).data());
  }

  [[nodiscard]] std::string log() const { return without_terminator(read(nvrtc_.get_log_size, nvrtc_.get_log)); }
  [[nodiscard]] std::string ptx() const { return without_terminator(read(nvrtc_.get_ptx_size, nvrtc_.get_ptx)); }
  [[nodiscard]] std::string cubin() const { return read(nvrtc_.get_cubin_size, nvrtc_.get_cubin); }

 private:
  std::string read(int (*get_size)(_nvrtcProgram*, std::size_t*), int (*get)(_nvrtcProgram*, char*)) const {
    std::size_t size = 0;
    check(get_size(handle_, &size));
    std::string bytes(size, '\0');
    check(get(handle_, bytes.data()));
    return bytes;
  }

  void check(int status) const {
    if (status != 0) throw CompileError(fmt::format("NVRTC failed: {}", nvrtc_.error_string(status)));
  }

  const Nvrtc& nvrtc_;
  _nvrtcProgram* handle_ = nullptr;
};

/// During the first compile of a process NVRTC takes over these signals, so that Ctrl-C is lost or ends the process,
/// and it puts the handlers back without their flags. This makes the first one a compile that fails within 3 ms.
void spend_first_compile(const Nvrtc& nvrtc) {
  std::vector<std::string> options = compile_options(nvrtc.version, nvrtc.archs.back());
  options.emplace_back("-D=");
  std::map<int, struct sigaction> actions;
  for (const int number : {SIGINT, SIGTERM, SIGXFSZ}) sigaction(number, nullptr, &actions[number]);
  NvrtcProgram(nvrtc, "", {}).compile(options);
  for (const auto& [number, action] : actions) sigaction(number, &action, nullptr);
}

}  // namespace

std::vector<std::string> compile_options(NvrtcVersion version, int arch) {
  std::vector<std::string> options = {
      // Only the "a" variant of sm_90 has wgmma.
      fmt::format("--gpu-architecture=sm_{}{}", arch, arch == 90 ? "a" : ""),
      "--std=c++20",
      "--device-as-default-execution-space",
      // No file in the working directory may stand in for a template.
      "--no-source-include",
      "--ptxas-options=-v",
  };
  if (version.at_least(12, 4)) options.emplace_back("--minimal");
  // NVRTC's own cache initialises CUDA, which breaks fork, and its hits lose the log of ptxas.
  if (version.at_least(12, 9)) options.emplace_back("--no-cache");
  return options;
}

CompiledKernel compile(const Nvrtc& nvrtc, const codegen::Source& source, std::span<const codegen::Header> headers,
                       int arch, std::span<const std::string> more_options) {
  const std::string compiler = "NVRTC " + to_string(nvrtc.version);
  if (std::count(nvrtc.archs.begin(), nvrtc.archs.end(), arch) == 0) {
    throw CompileError(fmt::format("{} ({}) cannot compile for sm_{}: the newest architecture it knows is sm_{}",
                                   compiler, nvrtc.path, arch, nvrtc.archs.back()));
  }

  const process::ForeignCall call;
  if (process::exiting()) throw CompileError("cannot compile, since the process is exiting");
  static std::once_flag first;
  std::call_once(first, spend_first_compile, nvrtc);
  NvrtcProgram program(nvrtc, source.text, headers);
  std::vector<std::string> options = compile_options(nvrtc.version, arch);
  options.insert(options.end(), more_options.begin(), more_options.end());
  const int status = program.compile(options);
  const std::string log = program.log();
  if (status != 0) {
    constexpr std::size_t kQuotedBytes = 4000;
    throw CompileError(fmt::format("{} could not compile {} for sm_{} ({}):\n{}", compiler, source.entry, arch,
                                   nvrtc.error_string(status), std::string_view(log).substr(0, kQuotedBytes)),
                       log, source.text);
  }
  return {source.entry, compiler, source.text, log, program.ptx(), program.cubin()};
}

}  // namespace fusechain::jit
