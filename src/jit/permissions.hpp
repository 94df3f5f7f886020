// Who can read and change a path.
#pragma once

#include <string>
#include <system_error>

namespace fusechain::jit {

/// Why this process cannot read `path`, if it cannot.
std::error_code read_error(const std::string& path);

/// How someone other than this user and root could change or replace the absolute `path`, such as "anyone can write to
/// /data". Empty if nobody could.
std::string exposure(const std::string& path);

}  // namespace fusechain::jit
