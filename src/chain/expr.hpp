// The notation that lowerings are written in.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::chain {

using ir::Function;
using ir::Shape;
using ir::Size;
using ir::Statistic;

/// A node of a graph under construction, or a literal that joins the graph of the node it is combined with.
/// Arithmetic broadcasts, and yields f32 unless it is on integers and whole literals alone.
class Expr {
 public:
  Expr(ir::Graph& graph, ir::NodeId node) : graph_(&graph), node_(node) {}
  Expr(double literal) : literal_(literal) {}

  [[nodiscard]] ir::NodeId node() const { return node_; }
  [[nodiscard]] Shape shape() const { return graph_ != nullptr ? (*graph_)[node_].shape : Shape{}; }
  [[nodiscard]] int rank() const { return static_cast<int>(shape().size()); }
  [[nodiscard]] Size extent(int dim) const { return shape()[static_cast<std::size_t>(dim)]; }
  /// The product of the extents of `dims`.
  [[nodiscard]] Size count(const std::vector<int>& dims) const;
  /// The same, to compute with.
  [[nodiscard]] Expr count_as_number(const std::vector<int>& dims) const;
  [[nodiscard]] DType dtype() const { return graph_ != nullptr ? (*graph_)[node_].dtype : f32; }
  /// The value, if it is the same everywhere and known now.
  [[nodiscard]] std::optional<double> constant() const;

  [[nodiscard]] Expr reshape(Shape shape) const;
  /// Inserts a dimension of extent 1 before `dim`.
  [[nodiscard]] Expr unsqueeze(int dim) const;
  /// Drops `dims` (ascending), whose extents are 1.
  [[nodiscard]] Expr squeeze(const std::vector<int>& dims) const;
  [[nodiscard]] Expr permute(std::vector<std::int64_t> order) const;
  [[nodiscard]] Expr transpose(int a, int b) const;
  /// Adds leading dimensions and expands. Throws InputError if the shape does not allow it.
  [[nodiscard]] Expr broadcast_to(const Shape& target) const;
  /// What it is a broadcast of, or else itself.
  [[nodiscard]] Expr unexpanded() const { return {*graph_, graph_->unexpanded(node_)}; }
  [[nodiscard]] Expr narrow(int dim, const Size& start, const Size& length) const;
  [[nodiscard]] Expr step(int dim, std::int64_t step) const { return {*graph_, graph_->step(node_, dim, step)}; }
  [[nodiscard]] Expr flip(const std::vector<int>& dims) const { return {*graph_, graph_->flip(node_, dims)}; }
  [[nodiscard]] Expr window(const ir::Window& window, const Size& positions, std::int64_t taps) const;
  [[nodiscard]] Expr reduce(Statistic statistic, std::vector<int> dims) const;
  [[nodiscard]] Expr scan(Statistic statistic, int dim) const;
  /// Broadcasts both operands.
  [[nodiscard]] Expr contract(const Expr& other, ir::Contract contract, DType dtype) const;
  /// As a cast does.
  [[nodiscard]] Expr round(DType dtype) const;
  /// With that dtype, but rounded only if it is an integer.
  [[nodiscard]] Expr as(DType dtype) const;

  /// These make a node of the same graph.
  [[nodiscard]] Expr full(Shape shape, double value, DType dtype = f32) const;
  [[nodiscard]] Expr number(const Size& size, DType dtype = int64) const {
    return {*graph_, graph_->count(size, dtype)};
  }
  /// The positions of row-major order, in `shape`.
  [[nodiscard]] Expr iota(const Shape& shape, DType dtype = int64) const;
  /// The row-major position within `dims` of each of its elements. The other extents are 1.
  [[nodiscard]] Expr position_in(const std::vector<int>& dims, DType dtype = int64) const;
  [[nodiscard]] ir::Graph& graph() const { return *graph_; }

  friend Expr map(Function function, const std::vector<Expr>& operands);

 private:
  ir::Graph* graph_ = nullptr;
  ir::NodeId node_ = 0;
  double literal_ = 0;
};

Expr map(Function function, const std::vector<Expr>& operands);
/// As in PyTorch. It has no int16, so int8 with uint8 gives int32.
DType promote(DType a, DType b);
/// The pieces have one dtype.
Expr concat(const std::vector<Expr>& pieces, int dim);
/// The shape that both broadcast to. Throws InputError if there is none.
Shape broadcast_shape(const Shape& a, const Shape& b);
/// first, first + 1, ..., end - 1.
std::vector<int> dim_range(int first, int end);

inline Expr operator+(const Expr& a, const Expr& b) { return map(Function::add, {a, b}); }
inline Expr operator-(const Expr& a, const Expr& b) { return map(Function::sub, {a, b}); }
Expr operator*(const Expr& a, const Expr& b);
/// Correctly rounded, as `sqrt` is.
Expr operator/(const Expr& a, const Expr& b);
/// Within 2 ulps, for norms and activations.
Expr fast_div(const Expr& a, const Expr& b);
inline Expr operator<(const Expr& a, const Expr& b) { return map(Function::less, {a, b}); }
inline Expr operator>(const Expr& a, const Expr& b) { return b < a; }
inline Expr equal(const Expr& a, const Expr& b) { return map(Function::equal, {a, b}); }
inline Expr not_equal(const Expr& a, const Expr& b) { return map(Function::not_equal, {a, b}); }
inline Expr minimum(const Expr& a, const Expr& b) { return map(Function::minimum, {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return map(Function::maximum, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return map(Function::select, {condition, a, b});
}
Expr abs(const Expr& x);
inline Expr sqrt(const Expr& x) { return map(Function::sqrt, {x}); }
inline Expr fast_sqrt(const Expr& x) { return map(Function::fast_sqrt, {x}); }
inline Expr rsqrt(const Expr& x) { return map(Function::rsqrt, {x}); }
inline Expr log(const Expr& x) { return map(Function::log, {x}); }
inline Expr fast_exp(const Expr& x) { return map(Function::fast_exp, {x}); }
inline Expr sigmoid(const Expr& x) { return map(Function::sigmoid, {x}); }
/// `value`, with the gradient of what `route` builds, which has its shape.
Expr routed(const Expr& value, const std::function<Expr()>& route);
/// `maximum` and `minimum`, but where the two are equal the gradient is x's alone.
Expr at_least(const Expr& x, const Expr& bound);
Expr at_most(const Expr& x, const Expr& bound);
/// The `extreme` of x over `dims`. Of equal ones, only the first has a gradient.
Expr first_extreme(Statistic extreme, const Expr& x, const std::vector<int>& dims);
/// Where that first one is within `dims`, as an int64.
Expr position_of(Statistic extreme, const Expr& x, const std::vector<int>& dims);
/// Whether x is the extreme `found`, which a NaN is wherever there is one.
Expr is_extreme(const Expr& x, const Expr& found);
/// Small constant exponents become products, roots and quotients, as in PyTorch.
Expr pow(const Expr& x, const Expr& exponent);
/// What a softmax over `dims` is made of. Their extents become 1.
struct Exponentials {
  Expr peak;
  Expr sum;  ///< of exp(x - peak)
};
Exponentials exponentials(const Expr& x, const std::vector<int>& dims);
/// The p-norm over `dims`, whose extents become 1.
Expr vector_norm(const Expr& x, double p, const std::vector<int>& dims);

}  // namespace fusechain::chain
