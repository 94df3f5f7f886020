#include "emulator/compiler.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <mutex>
#include <set>
#include <sstream>

#include "emulator/process.hpp"
#include "support/environment.hpp"

namespace emu {
namespace {

namespace fs = std::filesystem;
namespace plan = fusechain::plan;

// Enough to hide the compiler's start and the link, and few enough to keep the cores evenly busy.
constexpr std::size_t kMaxUnitsPerFile = 12;

std::string digest(const std::string& text) { return fmt::format("{:016x}", std::hash<std::string>{}(text)); }

std::vector<fs::path> include_folders() {
  const fs::path checkout = fusechain::test::checkout();
  return {checkout / "tests/emulator/twins", checkout / "templates"};
}

std::vector<std::string> compile_command() {
  std::vector<std::string> command = {EMULATOR_COMPILER, "-std=c++20", "-O0", "-g1", "-w", "-pipe", "-shared", "-fPIC",
                                      "-fvisibility-inlines-hidden", "-fno-exceptions", "-fno-rtti",
                                      "-ftrivial-auto-var-init=pattern", "-fsanitize=address,undefined",
                                      "-fno-sanitize-recover=all",
                                      // AddressSanitizer catches what these would, and they are slow to compile.
                                      "-fno-sanitize=null,pointer-overflow"};
#ifndef __clang__
  // Calls compile faster than inline checks, and the bounds check already covers arrays on the stack.
  command.insert(command.end(), {"--param=asan-instrumentation-with-call-threshold=0", "--param=asan-stack=0"});
  // With both the shift and the bounds check, g++ 12 miscompiles `words[i / 4] |= values[i] << n`.
  command.insert(command.end(), {"-fno-sanitize=shift", "-Wno-psabi", "-fmax-errors=3"});
#endif
  for (const fs::path& folder : include_folders()) command.push_back("-I" + folder.string());
  return command;
}

// Named after everything that all kernels depend on. Its siblings are leftovers of older templates.
fs::path make_cache_folder() {
  std::string everything = __VERSION__;
  for (const std::string& word : compile_command()) everything += word + '\n';
  for (const fs::path& folder : include_folders()) {
    for (const fs::path& file : std::set<fs::path>(fs::recursive_directory_iterator(folder), {})) {
      if (fs::is_regular_file(file)) everything += file.string() + '\n' + read_file(file);
    }
  }
  fs::path cache = fs::path(EMULATOR_CACHE) / digest(everything);
  fs::create_directories(cache);
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const fs::path& other : std::set<fs::path>(fs::directory_iterator(EMULATOR_CACHE), {})) {
    std::error_code ignored;
    if (other != cache && fs::last_write_time(other, ignored) < long_ago) fs::remove_all(other, ignored);
  }
  return cache;
}

const fs::path& cache_folder() {
  static const fs::path folder = make_cache_folder();
  return folder;
}

// Each source is included unchanged, in a namespace of its own. Its own includes are then no-ops.
std::string join(std::span<const Unit* const> units) {
  std::string includes;
  std::string bodies;
  for (const Unit* unit : units) {
    std::istringstream lines(unit->text);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with("#include")) includes += line + '\n';
    }
    bodies += fmt::format(R"(namespace {0}_source {{
#include "{1}"
static void emulated_call(const emu::Parameter* parameters) {{ emu::launch_parameters = parameters; {2}; }}
extern "C" const emu::Kernel {0} = {{emulated_call, kEmulatedLaunchBounds[0], kEmulatedLaunchBounds[1]}};
}}
)",
                          unit->symbol, unit->source_file().string(), unit->call);
  }
  return includes + bodies;
}

// The library gets one name per unit, so a later run finds a kernel whatever it was compiled with.
Outcome compile_together(std::span<const Unit* const> units) try {
  for (const Unit* unit : units) write_file(unit->source_file(), unit->text);
  const fs::path stem = cache_folder() / fmt::format("batch_{}_{}", getpid(), units.front()->symbol);
  const std::string source = stem.string() + ".cpp";
  const std::string library = stem.string() + ".so";
  write_file(source, join(units));
  std::vector<std::string> command = compile_command();
  command.insert(command.end(), {source, "-o", library});
  Outcome outcome = run_process(command);
  for (const Unit* unit : units) {
    if (outcome.succeeded && !fs::exists(unit->library())) fs::create_hard_link(library, unit->library());
  }
  fs::remove(source);
  fs::remove(library);
  return outcome;
} catch (const std::exception& error) {
  return {false, error.what()};
}

}  // namespace

Unit::Unit(const fusechain::codegen::Source& source, std::span<const plan::Argument> arguments)
    : text(source.text), call(source.entry + '(') {
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (i > 0) call += ", ";
    if (std::holds_alternative<plan::TensorMapArgument>(arguments[i])) {
      call += fmt::format("fc::TensorMap{{parameters[{}].map}}", i);
    } else {
      const bool is_scalar = std::holds_alternative<plan::ScalarArgument>(arguments[i]);
      call += fmt::format("parameters[{}].{}", i, buffer_of(arguments[i]) ? "pointer" : is_scalar ? "scalar" : "size");
    }
  }
  call += ')';
  symbol = "kernel_" + digest(text + call);
}

fs::path Unit::library() const { return cache_folder() / (symbol + ".so"); }
fs::path Unit::source_file() const { return cache_folder() / (symbol + ".cu"); }

std::map<std::string, std::string> compile(const std::vector<Unit>& units) {
  std::set<std::string> seen;
  std::vector<const Unit*> missing;
  for (const Unit& unit : units) {
    if (seen.insert(unit.symbol).second && !fs::exists(unit.library())) missing.push_back(&unit);
  }
  const std::size_t rounds = missing.size() / (kMaxUnitsPerFile * core_count()) + 1;
  const std::size_t files = std::min(missing.size(), rounds * core_count());

  std::mutex mutex;
  std::map<std::string, std::string> complaints;
  parallel_for(files, [&](std::size_t file) {
    const std::size_t first = missing.size() * file / files;
    const auto batch = std::span(missing).subspan(first, missing.size() * (file + 1) / files - first);
    if (batch.size() > 1 && compile_together(batch).succeeded) return;
    for (const Unit* const& unit : batch) {
      const Outcome outcome = compile_together({&unit, 1});
      const std::lock_guard lock(mutex);
      if (!outcome.succeeded) complaints[unit->symbol] = outcome.output;
    }
  });
  return complaints;
}

}  // namespace emu
