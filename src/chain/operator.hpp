// The table of operators: what each takes, the dtype it yields, and how it lowers to primitives.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include <fusechain/dtype.hpp>

#include "chain/description.hpp"

namespace fusechain::chain {

class Call;
class Expr;

/// What a parameter accepts. It also accepts `none` if that is its default.
enum class Kind : std::uint8_t {
  tensor,    ///< a value
  tensors,   ///< a list of values, with `none` for a gap; they take part in dtype promotion
  several,   ///< a value, or a list of them
  operand,   ///< a value or a number; takes part in dtype promotion
  scalar,    ///< a number, or a value without dimensions
  number,    ///< a number that shapes the lowering, so it cannot wait for the launch
  numbers,   ///< a list, or one number
  quantity,  ///< a number, or a string with a formula of named extents; takes part in dtype promotion
  integer,
  integers,  ///< a list, or one integer
  size,      ///< an integer, or a string with a formula of named extents
  sizes,     ///< `integers`, or a string of such formulas
  flag,
  word,     ///< one of `Parameter::words`
  padding,  ///< `integers`, or one of `Parameter::words`
};

constexpr bool decides_dtype(Kind kind) {
  return kind == Kind::tensors || kind == Kind::operand || kind == Kind::quantity;
}

struct Parameter {
  std::string_view name;
  Kind kind;
  std::optional<Argument> fallback{};  ///< the default; without one the argument is required
  std::vector<std::string_view> words{};
};

/// How the dtype of an operator's result follows from its arguments. A `dtype` argument overrides it.
enum class Result : std::uint8_t {
  promoted,      ///< PyTorch's promotion of the operands
  numeric,       ///< the same, but f32 in place of bool
  floating,      ///< the same, and in place of an integer too
  accumulated,   ///< that of the first argument, but int64 in place of bool or an integer
  mask,          ///< bool
  like_input,    ///< that of the first argument
  view,          ///< the same, and writing to the result writes to that argument
  number_input,  ///< the same as `like_input`, and bool is refused
  float_input,   ///< the same, and so is an integer
};

struct Operator {
  std::string_view name;
  std::vector<Parameter> parameters;
  Result result;
  /// Checks shapes and builds the result, in f32 if it is floating. The caller gives it its dtype, and names the
  /// operator in errors.
  std::function<Expr(Call&)> lower;
  /// Whether a call jumps at some value of an operand. A cast to an integer or a mask need not say so.
  bool (*has_steps)(const Step&) = nullptr;
  /// Decides the dtype in place of `result`, where it gives one.
  std::optional<DType> (*dtype_of)(const Call&) = nullptr;
  bool has_several_results = false;
  bool writes_in_place = false;  ///< to its first argument
  bool differentiates = false;   ///< with respect to its second
};

inline Operator with_steps(
    Operator op, bool (*has_steps)(const Step&) = [](const Step&) { return true; }) {
  op.has_steps = has_steps;
  return op;
}
inline Operator with_dtype(std::optional<DType> (*dtype_of)(const Call&), Operator op) {
  op.dtype_of = dtype_of;
  return op;
}
inline std::optional<DType> of_an_index(const Call& /*c*/) { return int64; }
/// Its lowering asks `Call::which_of` for the result to build.
inline Operator with_several_results(Operator op) {
  op.has_several_results = true;
  return op;
}

/// Every operator.
const std::vector<Operator>& operators();
/// Ignores case and underscores, but for the last of an operator that writes in place. An unknown name throws
/// InputError with the nearest one.
const Operator& find_operator(std::string_view name);

}  // namespace fusechain::chain
