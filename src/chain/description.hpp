// A chain without shapes, as plain data.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <fusechain/chain.hpp>

#include "chain/formula.hpp"

namespace fusechain::chain {

struct Operator;

/// A position in `Description::steps()`.
struct ValueId {
  int index;

  friend bool operator==(ValueId, ValueId) = default;
};

using None = std::monostate;
using Integers = std::vector<std::int64_t>;
using Numbers = std::vector<double>;
using Values = std::vector<std::optional<ValueId>>;
/// A number is an `int64_t` where being written as an integer matters, or where no double holds it.
using Argument = std::variant<None, ValueId, double, std::int64_t, bool, std::string, Integers, Numbers, Values>;
using NamedArguments = std::vector<std::pair<std::string, Argument>>;

/// A literal as chain text writes it; for a value, "a tensor".
std::string to_string(const Argument& argument);

/// The value that it is, or those that it lists.
std::vector<ValueId> values_in(const Argument& argument);

/// Makes one value: reads the input `slot`, or calls an operator on earlier values.
struct Step {
  const Operator* op = nullptr;     ///< null for an input
  std::vector<Argument> arguments;  ///< one per parameter, defaults filled in
  int slot = 0;
  /// A call with several results is a step for each, one after another.
  int result = 0;
  int results = 1;
};

struct Output {
  std::string name;
  ValueId value;
};

/// A dimension of an input whose extent may differ from call to call.
struct Varying {
  int slot;
  std::int64_t dim;  ///< from the end if negative
  Formula formula;
};

/// Steps take effect in order, which matters where one updates an input in place.
class Description {
 public:
  /// Whether its graphs stay fit for `with_gradients`.
  bool keeps_routes = false;

  /// Declares an input, or finds the one of that name.
  ValueId input(std::string_view name, bool is_scalar);
  /// Matches the arguments to the operator's parameters as Python would, and checks their kinds. Returns the first
  /// result.
  ValueId call(const Operator& op, std::vector<Argument> positional, const NamedArguments& named = {}, int results = 1);
  void output(std::string_view name, ValueId value);
  void mark_varying(std::string_view input, std::int64_t dim, std::string_view formula);
  void mark_constant(std::string_view input);

  [[nodiscard]] const std::vector<ChainInput>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<Step>& steps() const { return steps_; }
  [[nodiscard]] const std::vector<Output>& outputs() const { return outputs_; }
  [[nodiscard]] const std::vector<Varying>& varying() const { return varying_; }
  /// Whether it has an operator such as `copy_`, and so needs no output.
  [[nodiscard]] bool writes_in_place() const;
  /// The slots of the constant inputs.
  [[nodiscard]] const std::set<int>& constants() const { return constants_; }
  const Step& operator[](ValueId value) const { return steps_[static_cast<std::size_t>(value.index)]; }

 private:
  ValueId append(Step step);
  [[nodiscard]] int tensor_slot(std::string_view name, std::string_view mark) const;

  std::vector<ChainInput> inputs_;
  std::vector<Step> steps_;
  std::vector<Output> outputs_;
  std::vector<Varying> varying_;
  std::set<int> constants_;
  std::set<int> varying_slots_;
  std::map<std::string, ValueId, std::less<>> input_values_;
  std::set<std::string> output_names_;
};

}  // namespace fusechain::chain
