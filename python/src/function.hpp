#pragma once

#include <map>
#include <string>
#include <vector>

#include "call.hpp"
#include "framework.hpp"
#include "parameters.hpp"
#include "runtime.hpp"

namespace fusechain::python {

/// What `fusechain.jit` returns. The GIL guards its members.
class JitFunction {
 public:
  JitFunction(JitRuntime runtime, std::string text);

  [[nodiscard]] const JitRuntime& runtime() const { return runtime_; }
  [[nodiscard]] const Parameters& parameters() const { return parameters_; }

  /// Launches the chain, and returns its output or a tuple of them.
  nb::object call(const nb::args& args, const nb::kwargs& kwargs);
  /// The program for specs or tensors, uncompiled.
  [[nodiscard]] Program plan(const nb::args& args, const nb::kwargs& kwargs) const;
  /// The program that a call would use, compiled.
  Program specialize(const nb::args& args, const nb::kwargs& kwargs);
  /// One for each plan that calls in these ranges need, compiled.
  std::vector<Program> specialize_ranges(const nb::dict& ranges, const nb::args& args, const nb::kwargs& kwargs);

  void refresh() const;
  [[nodiscard]] std::size_t constant_bytes() const;

 private:
  /// How an output or the workspace was last allocated.
  struct Allocator {
    const Framework* framework = nullptr;
    int device = 0;
    TensorSpec spec;
    nb::object make;
  };

  const Function& function_with(const std::vector<std::string>& scalars);
  [[nodiscard]] std::vector<NamedSpec> specs_of(const std::vector<nb::handle>& objects) const;
  static nb::object allocate(Allocator& last, const Framework& framework, int device, const TensorSpec& spec);

  JitRuntime runtime_;
  Parameters parameters_;
  std::map<std::vector<std::string>, Function> functions_;  ///< by the inputs that are given as numbers
  std::vector<SeenConstant> constants_;
  std::vector<Allocator> output_allocators_;
  Allocator workspace_allocator_;
};

}  // namespace fusechain::python
