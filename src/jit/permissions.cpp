#include "jit/permissions.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>

#include <fmt/core.h>

namespace fusechain::jit {

namespace fs = std::filesystem;

std::error_code read_error(const std::string& path) {
  return {faccessat(AT_FDCWD, path.c_str(), R_OK, AT_EACCESS) == 0 ? 0 : errno, std::generic_category()};
}

std::string exposure(const std::string& path) {
  struct stat status {};
  if (stat(path.c_str(), &status) == 0) {
    if ((status.st_mode & S_IWOTH) != 0) return "anyone can write to " + path;
    if ((status.st_mode & S_IWGRP) != 0) return fmt::format("anyone in group {} can write to {}", status.st_gid, path);
    if (status.st_uid != geteuid() && status.st_uid != 0) return fmt::format("user {} owns {}", status.st_uid, path);
  }

  // A folder above lets its writers swap what lies below, unless it is sticky, as /tmp is. Its group is let off: many
  // systems give each user a group that can write to all they make, and a swap shows as another owner.
  std::error_code ignored;
  for (fs::path above = fs::weakly_canonical(path, ignored); above.has_relative_path();) {
    above = above.parent_path();
    if (stat(above.c_str(), &status) == 0 && (status.st_mode & (S_IWOTH | S_ISVTX)) == S_IWOTH)
      return "anyone can write to " + above.native();
  }
  return {};
}

}  // namespace fusechain::jit
