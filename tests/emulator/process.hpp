// Threads, child processes and files, as far as the runner needs them.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace emu {

/// How many threads `parallel_for` uses.
std::size_t core_count();
/// Calls `work`, which must not throw, for each index below `count`.
void parallel_for(std::size_t count, const std::function<void(std::size_t)>& work);

/// How a child process ended.
struct Outcome {
  bool succeeded = false;
  std::string output;  ///< standard output and error together
};

/// Runs a program, without a shell, and waits for it.
Outcome run_process(const std::vector<std::string>& command);

std::string read_file(const std::filesystem::path& path);
void write_file(const std::filesystem::path& path, const std::string& contents);

}  // namespace emu
