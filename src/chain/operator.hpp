// The table of operators: what each takes, the dtype it yields, and how it lowers to primitives.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "chain/description.hpp"

namespace fusechain::chain {

class Call;
class Expr;

/// What a parameter accepts. It also accepts `none` if that is its default.
enum class Kind : std::uint8_t {
  tensor,   ///< a value
  operand,  ///< a value or a number; takes part in dtype promotion
  scalar,   ///< a number, or a value without dimensions
  number,   ///< a number that shapes the lowering, so it cannot wait for the launch
  integer,
  integers,  ///< a list, or one integer
  size,      ///< an integer, or a string with a formula of named extents
  sizes,     ///< `integers`, or a string of such formulas
  flag,
  word,     ///< one of `Parameter::words`
  padding,  ///< `integers`, or one of `Parameter::words`
};

struct Parameter {
  std::string_view name;
  Kind kind;
  std::optional<Argument> fallback{};  ///< the default; without one the argument is required
  std::vector<std::string_view> words{};
};

/// How the dtype of an operator's result follows from its arguments. A `dtype` argument overrides it.
enum class Result : std::uint8_t {
  promoted,     ///< PyTorch's promotion of the operands
  floating,     ///< the same, but f32 in place of bool
  mask,         ///< bool
  like_input,   ///< that of the first argument
  float_input,  ///< the same, and bool is refused
};

struct Operator {
  std::string_view name;
  std::vector<Parameter> parameters;
  Result result;
  /// Checks shapes and builds the result in f32. The caller gives it its dtype, and names the operator in errors.
  std::function<Expr(Call&)> lower;
  bool rounds_to_whole = false;
};

/// Every operator.
const std::vector<Operator>& operators();
/// Ignores case and underscores. An unknown name throws InputError with the nearest one.
const Operator& find_operator(std::string_view name);

}  // namespace fusechain::chain
