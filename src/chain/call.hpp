#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/error.hpp>

#include "chain/description.hpp"
#include "chain/expr.hpp"
#include "ir/graph.hpp"

namespace fusechain::chain {

/// What a value of the description has become.
struct Lowered {
  ir::NodeId node;
  bool is_number = false;  ///< made of numbers and launch scalars only, so it promotes no dtype
  int slot = -1;           ///< of a tensor input
};

/// One use of an operator, as its lowering sees it. Arguments are found by parameter name.
class Call {
 public:
  /// `values` has an entry for each earlier step. With `rounds_numbers`, its numbers are float32 in the interpreter
  /// too.
  Call(ir::Graph& graph, const Step& step, std::vector<Lowered>& values, const Extents& extents, bool rounds_numbers);

  /// Runs the operator's lowering and gives the result its dtype.
  Lowered lower();

  /// The dtype of the result.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// What PyTorch promotes the operands to.
  [[nodiscard]] DType promoted_dtype() const;
  /// Whether the argument is anything but `none`.
  [[nodiscard]] bool has(std::string_view name) const;
  /// The first argument, cast to the `dtype` argument if there is one.
  [[nodiscard]] Expr input() const;
  /// A tensor, operand or scalar.
  [[nodiscard]] Expr operator[](std::string_view name) const;
  /// A tensor that must have `shape`.
  [[nodiscard]] Expr shaped(std::string_view name, const Shape& shape) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] Integers integers(std::string_view name) const;
  /// Of a parameter of the kind `size` or `sizes`.
  [[nodiscard]] Shape extents(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  /// Empty if the argument is no string.
  [[nodiscard]] std::string_view word(std::string_view name) const;

  /// A dimension of a tensor of `rank`, counted from the front. As in PyTorch, rank 0 counts as rank 1.
  [[nodiscard]] int dim(std::string_view name, int rank) const;
  /// Distinct dimensions, in the order given.
  [[nodiscard]] std::vector<int> dims(std::string_view name, int rank) const;
  /// The dimensions to reduce, ascending: all of them for `none` or an empty list.
  [[nodiscard]] std::vector<int> reduced_dims(std::string_view name, int rank) const;
  /// A size of at least `least` for each of `count` spatial dimensions. A single size stands for all.
  [[nodiscard]] Integers sizes(std::string_view name, int count, std::int64_t least) const;

  /// Stores `value` over the input that the argument names. Later operators read the new value.
  void update(std::string_view name, const Expr& value);

 private:
  [[nodiscard]] const Argument* find(std::string_view name) const;
  [[nodiscard]] const Argument& argument(std::string_view name) const;
  /// Null for a literal.
  [[nodiscard]] Lowered* lowered(const Argument& argument) const;
  [[nodiscard]] DType result_dtype() const;
  [[nodiscard]] ir::NodeId retype(ir::NodeId id, DType dtype) const;

  ir::Graph& graph_;
  const Step& step_;
  std::vector<Lowered>& values_;
  const Extents& extents_;
  bool rounds_numbers_;
  DType dtype_;
};

}  // namespace fusechain::chain
