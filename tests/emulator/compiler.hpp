// Compiles generated sources for the machine, against the twins, and keeps the results in the build folder.
#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "codegen/emit.hpp"
#include "plan/plan.hpp"

namespace emu {

/// A generated source, and the call that adapts it to `Kernel::run`.
struct Unit {
  Unit(const fusechain::codegen::Source& source, std::span<const fusechain::plan::Argument> arguments);

  /// The shared library that exports the Kernel `symbol`, once compiled.
  [[nodiscard]] std::filesystem::path library() const;
  /// Where the text is kept, for reading beside a stack trace.
  [[nodiscard]] std::filesystem::path source_file() const;

  std::string text;
  std::string call;
  std::string symbol;  ///< derived from the other two
};

/// Compiles the units that are not in the cache, many to a file and on every core. Returns the compiler's complaints
/// by symbol.
std::map<std::string, std::string> compile(const std::vector<Unit>& units);

}  // namespace emu
