#pragma once

#include <vector>

#include <fusechain/device.hpp>
#include <fusechain/tuning.hpp>

#include "api/services.hpp"
#include "plan/planner.hpp"

namespace fusechain::api {

/// Gives each region of `graph` the words that are stored for it, after timing it on `stream` if there are none, and
/// adds what it has found to `findings`. A region that cannot be timed is left to the cost model, with a warning. It
/// refers to all its arguments.
plan::Advisor make_tuner(Services& services, const ir::Graph& graph, const plan::Options& options, Stream stream,
                         std::vector<Tuning>& findings);

}  // namespace fusechain::api
