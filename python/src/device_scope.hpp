#pragma once

#include <optional>

#include "runtime/scopes.hpp"

namespace fusechain::python {

/// Makes a context of a tensor's GPU current. A default stream does not say which GPU it belongs to, and a new thread
/// has no context at all.
class DeviceScope {
 public:
  explicit DeviceScope(int ordinal);

 private:
  std::optional<runtime::ContextScope> scope_;
};

}  // namespace fusechain::python
