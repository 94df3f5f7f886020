// The notation that lowerings are written in.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/graph.hpp"

namespace fusechain::chain {

using ir::Function;
using ir::Shape;
using ir::Size;
using ir::Statistic;

/// A node of a graph under construction, or a literal that joins the graph of the node it is combined with.
/// Arithmetic broadcasts, and yields f32.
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
  [[nodiscard]] Expr narrow(int dim, const Size& start, const Size& length) const;
  [[nodiscard]] Expr window(const ir::Window& window, const Size& positions, std::int64_t taps) const;
  [[nodiscard]] Expr reduce(Statistic statistic, std::vector<int> dims) const;
  [[nodiscard]] Expr scan(Statistic statistic, int dim) const;
  /// Broadcasts both operands. The result has their dtype.
  [[nodiscard]] Expr contract(const Expr& other, ir::Contract contract) const;
  [[nodiscard]] Expr round(DType dtype) const;
  /// A constant in the same graph.
  [[nodiscard]] Expr full(Shape shape, double value) const;

  friend Expr map(Function function, const std::vector<Expr>& operands);

 private:
  ir::Graph* graph_ = nullptr;
  ir::NodeId node_ = 0;
  double literal_ = 0;
};

Expr map(Function function, const std::vector<Expr>& operands);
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
inline Expr minimum(const Expr& a, const Expr& b) { return map(Function::minimum, {a, b}); }
inline Expr maximum(const Expr& a, const Expr& b) { return map(Function::maximum, {a, b}); }
inline Expr select(const Expr& condition, const Expr& a, const Expr& b) {
  return map(Function::select, {condition, a, b});
}
inline Expr abs(const Expr& x) { return map(Function::abs, {x}); }
inline Expr sqrt(const Expr& x) { return map(Function::sqrt, {x}); }
inline Expr fast_sqrt(const Expr& x) { return map(Function::fast_sqrt, {x}); }
inline Expr rsqrt(const Expr& x) { return map(Function::rsqrt, {x}); }
inline Expr log(const Expr& x) { return map(Function::log, {x}); }
inline Expr fast_exp(const Expr& x) { return map(Function::fast_exp, {x}); }
inline Expr sigmoid(const Expr& x) { return map(Function::sigmoid, {x}); }
/// Small constant exponents become products, roots and quotients, as in PyTorch.
Expr pow(const Expr& x, const Expr& exponent);
/// The p-norm over `dims`, whose extents become 1.
Expr vector_norm(const Expr& x, double p, const std::vector<int>& dims);

}  // namespace fusechain::chain
