// The file operations of the disk cache.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace fusechain::jit {

/// An unfinished write is named after its destination, then this, with the X's replaced.
inline constexpr std::string_view kUnfinishedSuffix = ".new-XXXXXX";

/// The contents of a regular file of plausible size, or else nothing. Never waits on a pipe or device.
std::optional<std::string> read_file(const std::string& path);

/// Makes `path` hold `bytes` in one step, creating missing folders for the user alone. Throws std::system_error.
void publish_file(const std::string& path, std::string_view bytes);

/// Sets the modification time to now, if that is allowed.
void touch_file(const std::string& path);

}  // namespace fusechain::jit
