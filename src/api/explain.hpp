#pragma once

#include <string>
#include <vector>

#include <fusechain/program.hpp>

namespace fusechain::api {

/// A numbered paragraph for each.
std::string describe(const std::vector<LaunchInfo>& launches, bool verbose = false);
/// The text of `Program::explain`.
std::string explain(const Program& program, bool verbose);

}  // namespace fusechain::api
