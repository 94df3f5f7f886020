#pragma once

#include <map>
#include <string>

#include "codegen/text.hpp"
#include "plan/schedule/schedule.hpp"

namespace fusechain::codegen {

/// What the kernel's parameters are called.
struct Parameters {
  std::map<plan::BufferId, std::string> pointers;
  std::map<int, std::string> scalars;  ///< by input slot
};

/// The structs that the stages refer to. Accesses are numbered from 0 within each kind.
std::string load_struct(const plan::Kernel& kernel, plan::ValueId load);
/// Of a Pad, a Position, a Confine or a Draw.
std::string value_struct(const plan::Kernel& kernel, plan::ValueId value);
std::string store_struct(std::size_t store);
std::string group_struct(std::size_t reduction);
std::string partials_struct(std::size_t reduction);

/// Writes the body that starts the loads and the mailboxes of `tile` on their way to L2.
void write_prefetches(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

/// Declares the resident inputs that last from one tile to the next.
void write_lasting_inputs(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

/// Writes the body that takes `tile` through the kernel's stages.
void write_stages(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters);

}  // namespace fusechain::codegen
