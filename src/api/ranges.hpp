// Finding the plans of whole ranges of varying extents, to compile them ahead of time.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "api/program_table.hpp"

namespace fusechain::api {

/// Dimensions that followed one another in memory still do, and others keep their strides where those leave room.
TensorSpec resized(const TensorSpec& spec, const std::vector<std::int64_t>& shape);

/// One specialisation for each executable that the calls in `ranges` need. They have the layouts of `example`, and its
/// value for a name without a range.
std::vector<std::shared_ptr<Specialization>> plan_ranges(ProgramTable& programs, SlotSpecs example,
                                                         std::span<const ExtentRange> ranges);

}  // namespace fusechain::api
