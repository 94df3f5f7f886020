#pragma once

#include <string>

#include "codegen/values.hpp"

namespace fusechain::codegen {

/// The structs that the stages refer to.
std::string store_struct(std::size_t store);
std::string group_struct(std::size_t reduction);
std::string partials_struct(std::size_t reduction);

/// Writes the body that starts the loads and the mailboxes of `tile` on their way to L2.
void write_prefetches(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

/// Declares the resident inputs that last from one tile to the next, and the statistics that last through its slices.
void write_lasting_state(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

/// Writes the body that takes `tile` through the kernel's stages.
void write_stages(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

}  // namespace fusechain::codegen
