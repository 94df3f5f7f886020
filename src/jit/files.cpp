#include "jit/files.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

namespace fusechain::jit {
namespace {

namespace fs = std::filesystem;

constexpr off_t kLargestFile = off_t{1} << 30;

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (is_open()) close(number_);
  }

  [[nodiscard]] bool is_open() const { return number_ >= 0; }
  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// Repeats `read` or `write` until all `size` bytes have moved.
template <class Transfer, class Byte>
bool transfer_all(Transfer transfer, const Descriptor& file, Byte* data, std::size_t size) {
  for (std::size_t done = 0; done < size;) {
    const ssize_t count = transfer(file.number(), data + done, size - done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += static_cast<std::size_t>(count);
  }
  return true;
}

void create_private_folders(const fs::path& folder) {
  if (folder.empty() || access(folder.c_str(), F_OK) == 0) return;
  if (folder.has_relative_path()) create_private_folders(folder.parent_path());
  if (mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) throw std::system_error(errno, std::generic_category());
}

}  // namespace

std::optional<std::string> read_file(const std::string& path) {
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status {};
  if (!file.is_open() || fstat(file.number(), &status) != 0) return std::nullopt;
  if (!S_ISREG(status.st_mode) || status.st_size > kLargestFile) return std::nullopt;
  std::string bytes(static_cast<std::size_t>(status.st_size), '\0');
  if (!transfer_all(read, file, bytes.data(), bytes.size())) return std::nullopt;
  return bytes;
}

void publish_file(const std::string& path, std::string_view bytes) {
  create_private_folders(fs::path(path).parent_path());
  std::string unfinished = path + std::string(kUnfinishedSuffix);
  const Descriptor file(mkostemp(unfinished.data(), O_CLOEXEC));
  if (!file.is_open()) throw std::system_error(errno, std::generic_category());
  // The folder keeps others out; the files stay readable so that a copy works for a service's own user.
  fchmod(file.number(), S_IRUSR | S_IWUSR | S_IRGRP | S_IROTH);
  // No fsync: readers verify a checksum, so a write lost with the power is only a miss.
  if (!transfer_all(write, file, bytes.data(), bytes.size()) || std::rename(unfinished.c_str(), path.c_str()) != 0) {
    const int error = errno;
    if (error == ENOENT) return;  // someone has just cleared the folder, as they might have a moment later
    unlink(unfinished.c_str());
    throw std::system_error(error, std::generic_category());
  }
}

void touch_file(const std::string& path) {
  // An explicit time is finer than the kernel's own, which ticks every few milliseconds.
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

}  // namespace fusechain::jit
