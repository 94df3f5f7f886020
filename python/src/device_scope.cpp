#include "device_scope.hpp"

namespace fusechain::python {

DeviceScope::DeviceScope(int ordinal) {
  namespace cu = runtime::cu;
  const runtime::Driver& driver = runtime::driver();
  cu::Device wanted = 0;
  driver.check(driver.device_get(&wanted, ordinal), "open the tensors' GPU");
  if (cu::Device current = 0; driver.context_device(&current) == cu::kSuccess && current == wanted) return;

  // Never released: the library that made the tensors keeps the context until exit too.
  cu::Context primary = nullptr;
  driver.check(driver.primary_context_retain(&primary, wanted), "enter the context of the tensors' GPU");
  scope_.emplace(driver, primary);
}

}  // namespace fusechain::python
