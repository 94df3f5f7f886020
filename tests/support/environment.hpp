#pragma once

#include <filesystem>

namespace fusechain::test {

/// The root of the checkout: $FUSECHAIN_CHECKOUT, else where the tests were built from, else the current folder.
std::filesystem::path checkout();

/// Whether the driver reports a GPU. Asks in a child process, so that CUDA stays uninitialised in this one.
bool has_gpu();

/// A new empty folder, removed with its contents on destruction.
class TemporaryFolder {
 public:
  TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace fusechain::test
