#pragma once

#include <cstddef>
#include <span>
#include <string>

#include <fusechain/launch_info.hpp>
#include <fusechain/target.hpp>

namespace fusechain::api {

/// The text of `Program::explain`.
std::string explain(std::span<const LaunchInfo> launches, const Target& target, std::size_t workspace_bytes,
                    bool verbose = false);

}  // namespace fusechain::api
