// Replays a plan on the CPU: the emulator's counterpart of src/runtime/.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>
#include <vector>

#include <fusechain/target.hpp>

#include "emulator/compiler.hpp"
#include "plan/plan.hpp"

namespace emu {

/// A kernel did not compile, a launch broke a rule of the driver, or the machine stopped.
class Fault : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A plan, the GPU it was made for, and the source of each launch.
struct Program {
  fusechain::plan::Plan plan;
  fusechain::Target target;
  std::vector<Unit> units;
  std::vector<std::int64_t> variables{};
};

/// What one input or output is bound to.
struct Binding {
  std::string bytes;
  std::size_t shift = 0;  ///< how far past a multiple of 256 bytes it starts
  float scalar = 0;

  friend bool operator==(const Binding&, const Binding&) = default;
};

/// By slot.
struct Bindings {
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  /// An output and an input that are both bound to the input's memory.
  std::optional<std::pair<int, int>> in_place{};

  friend bool operator==(const Bindings&, const Bindings&) = default;
};

/// Runs a program whose units are compiled, with garbage for a workspace. `seed` decides the order of threads.
void run(const Program& program, Bindings& bindings, std::uint64_t seed);

}  // namespace emu
