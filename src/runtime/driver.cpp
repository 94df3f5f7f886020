#include "runtime/driver.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <optional>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::runtime {
namespace {

std::string version_name(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

/// Asks for the version whose parameters were declared: under a newer one, a symbol may take others.
template <class Function>
bool resolve(cu::GetProcAddress get_proc_address, const char* symbol, int version, Function*& function) {
  void* address = nullptr;
  cu::Enum status = 0;
  if (get_proc_address(symbol, &address, version, cu::kProcAddressLegacyStream, &status) == cu::kSuccess)
    function = reinterpret_cast<Function*>(address);
  return function != nullptr;
}

/// The driver has no query for this that does not need a loaded kernel. Loading checks each plan against the GPU.
int largest_cluster(int major) {
  if (major < 9) return 1;
  return major <= 10 ? 16 : 8;
}

cu::GetProcAddress open_library() {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw DeviceError(fmt::format("the NVIDIA driver was not found ({})", dlerror()));
  if (void* entry = dlsym(library, "cuGetProcAddress_v2")) return reinterpret_cast<cu::GetProcAddress>(entry);

  int version = 0;
  if (void* entry = dlsym(library, "cuDriverGetVersion")) reinterpret_cast<cu::Result (*)(int*)>(entry)(&version);
  throw DeviceError(
      fmt::format("the NVIDIA driver supports CUDA {}, and 12.0 or newer is needed", version_name(version)));
}

struct SystemDriver {
  SystemDriver() {
    try {
      driver.emplace(open_library());
    } catch (const DeviceError& error) {
      problem = fmt::format("no GPU is available: {}", error.what());
    }
  }

  std::optional<Driver> driver;
  std::string problem;
};

const SystemDriver& system_driver() {
  static constinit process::OpenedOnce<SystemDriver> library;
  return library.get([] { return SystemDriver(); });
}

std::atomic<const Driver*> substitute = nullptr;

}  // namespace

Driver::Driver(cu::GetProcAddress get_proc_address) {
#define FUSECHAIN_RESOLVE(member, symbol, version, parameters) resolve(get_proc_address, #symbol, version, member);
#define FUSECHAIN_REQUIRE(member, symbol, version, parameters) \
  if (!resolve(get_proc_address, #symbol, version, member))    \
    throw DeviceError(fmt::format("the NVIDIA driver lacks {} of CUDA {}", #symbol, version_name(version)));
  FUSECHAIN_DRIVER_FUNCTIONS(FUSECHAIN_REQUIRE)
  FUSECHAIN_OPTIONAL_DRIVER_FUNCTIONS(FUSECHAIN_RESOLVE)
#undef FUSECHAIN_REQUIRE
#undef FUSECHAIN_RESOLVE

  int version = 0;
  check(get_version(&version), "read the driver's version");
  version_ = version_name(version);
  check(init(0), "start the driver for CUDA " + version_);

  int count = 0;
  check(device_count(&count), "count the GPUs");
  if (count == 0) throw DeviceError(fmt::format("the driver for CUDA {} reports no device", version_));
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    check(device_get(&handles_.emplace_back(), ordinal), "open a GPU");
    devices_.push_back(read_device(handles_.back()));
  }
}

void Driver::fail(cu::Result result, std::string_view action) const {
  process::sleep_through_exit();
  const char* name = nullptr;
  const char* text = nullptr;
  if (get_error_name(result, &name) != cu::kSuccess || get_error_string(result, &text) != cu::kSuccess) {
    throw DeviceError(fmt::format("could not {}: CUDA error {}", action, result));
  }
  throw DeviceError(fmt::format("could not {}: {} ({})", action, text, name));
}

const DeviceInfo& Driver::current_device() const {
  cu::Device device = 0;
  check(context_device(&device), "find the context's GPU");
  return devices_.at(static_cast<std::size_t>(std::find(handles_.begin(), handles_.end(), device) - handles_.begin()));
}

cu::Context Driver::default_context() const {
  cu::Context context = default_context_;
  // After cudaDeviceReset the handle is dead until it is retained again.
  if (unsigned long long id = 0; context == nullptr || context_id(context, &id) != cu::kSuccess) {
    check(primary_context_retain(&context, handles_.front()), "create a context on GPU 0");
    default_context_ = context;
  }
  return context;
}

DeviceInfo Driver::read_device(cu::Device device) const {
  const auto attribute = [&](cu::Enum which) {
    int value = 0;
    check(device_attribute(&value, which, device), "read a GPU's attributes");
    return value;
  };
  std::array<char, 256> name{};
  check(device_name(name.data(), static_cast<int>(name.size()) - 1, device), "read a GPU's name");
  std::size_t memory_bytes = 0;
  check(device_memory(&memory_bytes, device), "read a GPU's memory size");

  const int major = attribute(cu::kDeviceMajor);
  const Target target{.arch = 10 * major + attribute(cu::kDeviceMinor),
                      .sm_count = attribute(cu::kDeviceSmCount),
                      .max_threads_per_block = attribute(cu::kDeviceMaxThreadsPerBlock),
                      .shared_bytes_per_block = attribute(cu::kDeviceSharedBytesOptIn),
                      .max_cluster_size = largest_cluster(major),
                      .l2_bytes = attribute(cu::kDeviceL2Bytes)};
  return {name.data(), target, memory_bytes};
}

const Driver* find_any_driver() {
  if (const Driver* stand_in = substitute) return stand_in;
  const std::optional<Driver>& found = system_driver().driver;
  return found ? &*found : nullptr;
}

const Driver* find_driver() {
  const Driver* found = find_any_driver();
  return found != nullptr && !found->inherited() ? found : nullptr;
}

const Driver& driver() {
  if (const Driver* found = find_driver()) return *found;
  if (find_any_driver() == nullptr) throw DeviceError(system_driver().problem);
  throw DeviceError("no GPU is available: CUDA was started before this process was forked; spawn the process instead");
}

void substitute_driver(const Driver* stand_in) { substitute = stand_in; }

}  // namespace fusechain::runtime
