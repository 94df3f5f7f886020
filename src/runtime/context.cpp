#include "runtime/context.hpp"

#include <map>
#include <mutex>
#include <utility>

#include <fmt/core.h>

#include "runtime/scopes.hpp"

namespace fusechain::runtime {
namespace {

template <class T>
std::vector<T> take_all(process::Mutex& mutex, std::vector<T>& items) {
  const std::lock_guard lock(mutex);
  return std::exchange(items, {});
}

}  // namespace

Context& Context::of(const Driver& driver, cu::Context handle) {
  struct Registry {
    std::mutex mutex;
    std::map<std::pair<unsigned long long, cu::Context>, Context> contexts;
  };
  static auto* const registry = new Registry;

  // A new context may get the handle of a destroyed one, but never its id. A green context is a view of the primary
  // one, and only its handle is sure to differ.
  unsigned long long id = 0;
  driver.check(driver.context_id(handle, &id), "identify the context");
  const std::lock_guard lock(registry->mutex);
  return registry->contexts.try_emplace({id, handle}, driver, handle).first->second;
}

void Context::retire(cu::Module module) {
  const std::lock_guard lock(mutex_);
  retired_modules_.push_back(module);
}

void Context::retire(cu::Address memory) {
  const std::lock_guard lock(mutex_);
  retired_memory_.push_back(memory);
}

void Context::unload_retired_modules() {
  const RelaxedCaptureScope relaxed(driver_);
  for (const cu::Module module : take_all(mutex_, retired_modules_)) driver_.module_unload(module);
}

cu::Address Context::allocate(std::size_t bytes, std::string_view purpose) {
  free_retired_memory();
  const RelaxedCaptureScope relaxed(driver_);
  cu::Address address = 0;
  driver_.check(driver_.allocate(&address, bytes), fmt::format("allocate {} bytes of {}", bytes, purpose));
  return address;
}

void Context::free_retired_memory() {
  const RelaxedCaptureScope relaxed(driver_);
  for (const cu::Address memory : take_all(mutex_, retired_memory_)) driver_.free(memory);
}

}  // namespace fusechain::runtime
