#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include <fusechain/error.hpp>

#include "chain/description.hpp"
#include "chain/expr.hpp"
#include "chain/gradient/gradient.hpp"
#include "ir/graph.hpp"

namespace fusechain::chain {

/// What a value of the description has become.
struct Lowered {
  ir::NodeId node;
  bool is_number = false;  ///< made of numbers and launch scalars only, so it promotes no dtype
  int slot = -1;           ///< of a tensor input
  /// If it is a tensor input or a view of one: that input, and the node that the input had when the view was taken.
  std::optional<ValueId> viewed{};
  ir::NodeId base = 0;
  bool is_written = false;  ///< of an input that an operator has written to in place
};

/// What the earlier steps have left.
struct Progress {
  ir::Graph graph;
  std::vector<Lowered> values;  ///< one for each
  std::int64_t draws = 0;       ///< how many of them drew random numbers
  /// The node of each value so far whose gradient is asked for. One sweep finds all their gradients for the same seeds.
  std::map<int, ir::NodeId> differentiated;
  std::map<std::vector<Seed>, std::map<ir::NodeId, ir::NodeId>> gradients;

  /// A view of an input shows what has been written to that input since.
  Lowered& present(ValueId id);
  /// Takes of `whole` the view that `view` is of its input.
  ir::NodeId viewed_alike(const Lowered& view, ir::NodeId whole);
};

/// A dimension that the argument `name` gives, counted from the front. As in PyTorch, rank 0 counts as rank 1.
int wrap_dim(std::string_view name, std::int64_t dim, int rank);

/// One use of an operator, as its lowering sees it. Arguments are found by parameter name.
class Call {
 public:
  /// With `rounds_numbers`, its numbers are float32 in the interpreter too.
  Call(Progress& progress, const Step& step, const Extents& extents, bool rounds_numbers);

  /// Runs the operator's lowering and gives the result its dtype.
  Lowered lower();

  /// The dtype of the result.
  [[nodiscard]] DType dtype() const { return dtype_; }
  /// Which result to build. The call must have named `count`.
  [[nodiscard]] int which_of(std::int64_t count) const;
  /// Another number at each call within a chain.
  std::int64_t next_draw() { return progress_.draws++; }
  /// `x` with that dtype: the node that other operators will see if it is the result.
  [[nodiscard]] Expr as_result(const Expr& x) const { return {graph_, retype(x.node(), dtype_)}; }
  /// Of the argument `name`.
  Expr gradient_of(std::string_view name, const std::vector<Seed>& seeds);
  /// What PyTorch promotes the operands to.
  [[nodiscard]] DType promoted_dtype() const;
  /// Whether the argument is anything but `none`.
  [[nodiscard]] bool has(std::string_view name) const;
  /// The first argument, cast to the `dtype` argument if there is one.
  [[nodiscard]] Expr input() const;
  /// A tensor as it is. An operand, a scalar or a quantity is an integer if and only if the operator computes with
  /// those.
  [[nodiscard]] Expr operator[](std::string_view name) const;
  /// A tensor, or a number, that must be an integer.
  [[nodiscard]] Expr whole(std::string_view name) const;
  /// The argument in its own dtype.
  [[nodiscard]] Expr given(std::string_view name) const;
  /// The same as `operator[]`, for what may become an element of the result: a number must fit an integer dtype.
  [[nodiscard]] Expr fitting(std::string_view name) const;
  [[nodiscard]] std::vector<std::optional<Expr>> tensors(std::string_view name) const;
  /// A tensor that must have `shape`.
  [[nodiscard]] Expr shaped(std::string_view name, const Shape& shape) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] Numbers numbers(std::string_view name) const;
  [[nodiscard]] std::int64_t integer(std::string_view name) const;
  [[nodiscard]] Integers integers(std::string_view name) const;
  /// Of a parameter of the kind `size` or `sizes`, or of a `quantity` that is an integer.
  [[nodiscard]] Shape extents(std::string_view name) const;
  [[nodiscard]] bool flag(std::string_view name) const;
  /// Empty if the argument is no string.
  [[nodiscard]] std::string_view word(std::string_view name) const;

  /// As `wrap_dim`.
  [[nodiscard]] int dim(std::string_view name, int rank) const;
  /// Distinct dimensions, in the order given.
  [[nodiscard]] std::vector<int> dims(std::string_view name, int rank) const;
  /// The dimensions to reduce, ascending: all of them for `none` or an empty list.
  [[nodiscard]] std::vector<int> reduced_dims(std::string_view name, int rank) const;
  /// A size of at least `least` for each of `count` spatial dimensions. A single size stands for all.
  [[nodiscard]] Integers sizes(std::string_view name, int count, std::int64_t least) const;

  /// Stores `value` over the input that the argument names. Later operators read the new value.
  void update(std::string_view name, const Expr& value);
  /// The input of which the first argument is a view, or which it is, with its present value.
  [[nodiscard]] Expr viewed_input() const;
  /// Takes the same view of another tensor of that input's shape.
  [[nodiscard]] Expr viewed_alike(const Expr& whole) const;
  /// Updates that input, and returns the view of its new value.
  Expr update_viewed_input(const Expr& whole);

 private:
  [[nodiscard]] const Argument* find(std::string_view name) const;
  [[nodiscard]] const Argument& argument(std::string_view name) const;
  /// Null for a literal.
  [[nodiscard]] Lowered* lowered(const Argument& argument) const;
  void require_fit(std::string_view name) const;
  [[nodiscard]] DType working_dtype() const;
  [[nodiscard]] Expr in_working_type(const Expr& x) const;
  [[nodiscard]] const Lowered& written_view() const;
  void update(std::string_view name, Lowered& target, const Expr& value);
  [[nodiscard]] DType result_dtype() const;
  [[nodiscard]] DType stored_dtype() const;
  [[nodiscard]] ir::NodeId retype(ir::NodeId id, DType dtype) const;

  Progress& progress_;
  ir::Graph& graph_ = progress_.graph;
  const Step& step_;
  const Extents& extents_;
  bool rounds_numbers_;
  const DType dtype_;
};

}  // namespace fusechain::chain
