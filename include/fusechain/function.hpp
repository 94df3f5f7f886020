#pragma once

#include <memory>

#include <fusechain/binding.hpp>
#include <fusechain/device.hpp>
#include <fusechain/list.hpp>
#include <fusechain/program.hpp>
#include <fusechain/tensor_spec.hpp>

namespace fusechain {

namespace api {
class ProgramTable;
}

/// A chain that specialises itself for each new set of shapes. Copies share everything, and any thread may use one at
/// any time.
class Function {
 public:
  /// Launches the program for these tensors, compiling it if it is new. Names bind as in Program::launch.
  void operator()(List<ViewBinding> bindings, Stream stream = {}, Workspace workspace = {}) const;

  /// The program that a call would use. Scalars and outputs may be left out.
  [[nodiscard]] Program specialize(List<ViewBinding> bindings) const;
  /// The same, from specs alone.
  [[nodiscard]] Program specialize(List<NamedSpec> specs) const;

 private:
  friend class Runtime;
  explicit Function(std::shared_ptr<api::ProgramTable> programs);

  std::shared_ptr<api::ProgramTable> programs_;
};

}  // namespace fusechain
