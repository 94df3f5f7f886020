#pragma once

#include <optional>

#include "runtime/driver.hpp"

namespace fusechain::runtime {

/// The SMs that launches in a context are sure to get. A green context, or a client of MPS, may have only some.
struct SmShare {
  int sm_count = 0;
  /// For a part of the GPU: its SMs come in groups of this many, and a cluster may be unable to span two.
  std::optional<int> group_size{};
};

/// The share of `context`, which is current.
SmShare current_share(const Driver& driver, cu::Context context);

}  // namespace fusechain::runtime
