#pragma once

#include <string>
#include <vector>

#include <nanobind/nanobind.h>

#include <fusechain/chain.hpp>
#include <fusechain/program.hpp>

namespace fusechain::python {

namespace nb = nanobind;

/// The inputs of a chain as the parameters of a Python function.
class Parameters {
 public:
  /// Throws InputError if `text` is no chain.
  explicit Parameters(std::string text);
  /// Those of a pass, which has no text.
  explicit Parameters(const Program& program);

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const std::vector<ChainInput>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<std::string>& outputs() const { return outputs_; }
  /// The positions of the constant inputs.
  [[nodiscard]] const std::vector<std::size_t>& constants() const { return constants_; }

  /// One object per input. With `takes_out`, one per output follows: its part of the keyword `out`, or null.
  [[nodiscard]] std::vector<nb::handle> bind(const nb::args& args, const nb::kwargs& kwargs, bool takes_out) const;
  /// The name of a position in what `bind` returns.
  [[nodiscard]] const std::string& name(std::size_t slot) const;

  /// The inputs for which `objects` has numbers. Refuses anything else for an input declared as a scalar.
  [[nodiscard]] std::vector<std::string> scalars(const std::vector<nb::handle>& objects) const;

 private:
  void bind_out(nb::handle out, std::vector<nb::handle>& objects) const;
  [[nodiscard]] std::string input_list() const;

  std::string text_;
  std::vector<ChainInput> inputs_;
  std::vector<std::string> outputs_;
  std::vector<std::size_t> constants_;
};

}  // namespace fusechain::python
