#include "chain/expr.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "ir/extents.hpp"

namespace fusechain::chain {
namespace {

Shape with_rank(Shape shape, std::size_t rank) {
  if (shape.size() < rank) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

bool is_plain_one(const Expr& x) { return x.rank() == 0 && x.constant() == 1.0; }

/// Whether it is a number of moderate size with no more than so many significant bits.
bool is_short(const Expr& x, int bits) {
  int exponent = 0;
  const double fraction = std::ldexp(std::frexp(x.rank() == 0 ? x.constant().value_or(0) : 0, &exponent), bits);
  return fraction != 0 && std::fmod(fraction, 1) == 0 && std::abs(exponent) < 64;
}

/// A power of two has an exact reciprocal.
Expr quotient(Function division, const Expr& a, const Expr& b) {
  return is_short(b, 1) ? a * (1 / b.constant().value()) : map(division, {a, b});
}

}  // namespace

Size Expr::count(const std::vector<int>& dims) const {
  Size product = 1;
  for (const int dim : dims) product *= extent(dim);
  return product;
}

Expr Expr::count_as_number(const std::vector<int>& dims) const {
  const Size size = count(dims);
  return size.varies() ? number(size, f32) : Expr(static_cast<double>(size));
}

std::optional<double> Expr::constant() const {
  if (graph_ == nullptr) return literal_;
  if (const auto* constant = (*graph_)[node_].as<ir::Constant>()) return ir::to_double(dtype(), constant->value);
  return std::nullopt;
}

Expr Expr::reshape(Shape shape) const { return {*graph_, graph_->reshape(node_, std::move(shape))}; }

Expr Expr::unsqueeze(int dim) const {
  Shape result = shape();
  result.insert(result.begin() + dim, 1);
  return reshape(std::move(result));
}

Expr Expr::squeeze(const std::vector<int>& dims) const {
  Shape result = shape();
  int dropped = 0;
  for (const int dim : dims) result.erase(result.begin() + dim - dropped++);
  return reshape(std::move(result));
}

Expr Expr::permute(std::vector<std::int64_t> order) const {
  return {*graph_, graph_->permute(node_, std::move(order))};
}

Expr Expr::transpose(int a, int b) const {
  if (a == b) return *this;
  std::vector<std::int64_t> order(shape().size());
  std::iota(order.begin(), order.end(), 0);
  std::iter_swap(order.begin() + a, order.begin() + b);
  return permute(std::move(order));
}

Expr Expr::broadcast_to(const Shape& target) const {
  const Shape from = with_rank(shape(), target.size());
  if (!std::equal(from.begin(), from.end(), target.begin(), target.end(),
                  [](const Size& before, const Size& after) { return before == after || before == 1; })) {
    throw InputError(
        fmt::format("the shape {} does not broadcast to {}", ir::format_list(shape()), ir::format_list(target)));
  }
  if (shape() == target) return *this;
  return {*graph_, graph_->expand(graph_->reshape(node_, from), target)};
}

Expr Expr::narrow(int dim, const Size& start, const Size& length) const {
  return {*graph_, graph_->narrow(node_, dim, start, length)};
}

Expr Expr::window(const ir::Window& window, const Size& positions, std::int64_t taps) const {
  return {*graph_, graph_->window(node_, window, positions, taps)};
}

Expr Expr::reduce(Statistic statistic, std::vector<int> dims) const {
  const DType type = ir::computed_type(dtype());
  return {*graph_, graph_->reduce(statistic, (is_integer(type) ? as(type) : *this).node_, std::move(dims), type)};
}

Expr Expr::scan(Statistic statistic, int dim) const {
  const DType type = ir::computed_type(dtype());
  return {*graph_, graph_->scan(statistic, (is_integer(type) ? as(type) : *this).node_, dim, type)};
}

Expr Expr::contract(const Expr& other, ir::Contract contract, DType dtype) const {
  const Shape both = broadcast_shape(shape(), other.shape());
  const ir::NodeId a = broadcast_to(both).node_;
  const ir::NodeId b = other.broadcast_to(both).node_;
  return {*graph_, graph_->contract(a, b, std::move(contract), dtype)};
}

Expr Expr::round(DType dtype) const {
  if (is_integer(dtype)) return as(dtype);
  return {*graph_, graph_->map(Function::round_to, {is_integer(this->dtype()) ? as(f32).node_ : node_}, dtype)};
}

Expr Expr::as(DType dtype) const {
  if (dtype == this->dtype()) return *this;
  const bool converts = is_integer(dtype) || is_integer(this->dtype());
  return {*graph_, graph_->map(converts ? ir::conversion(this->dtype(), dtype) : Function::identity, {node_}, dtype)};
}

Expr Expr::full(Shape shape, double value, DType dtype) const {
  return {*graph_, graph_->constant(value, std::move(shape), dtype)};
}

Expr Expr::iota(const Shape& shape, DType dtype) const {
  ir::check_extents(shape);
  return Expr(*graph_, graph_->iota(ir::element_count(shape), dtype)).reshape(shape);
}

Expr Expr::position_in(const std::vector<int>& dims, DType dtype) const {
  Shape extents(shape().size(), 1);
  for (const int dim : dims) extents[dim] = extent(dim);
  return iota(extents, dtype);
}

Expr map(Function function, const std::vector<Expr>& operands) {
  ir::Graph* graph = nullptr;
  Shape shape;
  std::vector<ir::Element> literals;
  for (const Expr& x : operands) {
    if (x.graph_ != nullptr) graph = x.graph_;
    shape = broadcast_shape(shape, x.shape());
    literals.emplace_back(x.literal_);
  }
  if (graph == nullptr) return ir::apply(function, literals, f32).real();

  const std::size_t conditions = function == Function::select ? 1 : 0;
  DType type = boolean;
  for (const Expr& x : std::span(operands).subspan(conditions)) {
    if (x.graph_ != nullptr || std::fmod(x.literal_, 1) != 0) type = promote(type, x.dtype());
  }
  const std::optional<Function> whole = is_integer(type) ? ir::on_integers(function) : std::nullopt;
  std::vector<ir::NodeId> nodes;
  for (const Expr& x : operands) {
    const DType wanted = whole && nodes.size() >= conditions ? type : f32;
    const bool converts = is_integer(wanted) || is_integer(x.dtype());
    nodes.push_back(x.graph_ == nullptr ? graph->constant(x.literal_, shape, wanted)
                                        : (converts ? x.as(wanted) : x).broadcast_to(shape).node_);
  }
  function = whole.value_or(function);
  return {*graph, graph->map(function, std::move(nodes), ir::row_of(function).gives_integer ? type : f32)};
}

DType promote(DType a, DType b) {
  if (a == b || b == boolean) return a;
  if (a == boolean) return b;
  if (is_integer(a) != is_integer(b)) return is_integer(a) ? b : a;
  if (size_of(a) != size_of(b)) return size_of(a) > size_of(b) ? a : b;
  return is_integer(a) ? int32 : f32;
}

Expr concat(const std::vector<Expr>& pieces, int dim) {
  // Each piece lengthens the choice that every load makes, so more of them are joined in groups.
  constexpr std::size_t kMostPieces = 32;
  std::vector<ir::NodeId> nodes;
  const std::size_t each = (pieces.size() + kMostPieces - 1) / kMostPieces;
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto last =
        first + std::min<std::ptrdiff_t>(each == 1 ? 1 : std::max(each, kMostPieces), pieces.end() - first);
    nodes.push_back((each == 1 ? *first : concat({first, last}, dim)).node());
    first = last;
  }
  return {pieces[0].graph(), pieces[0].graph().concat(std::move(nodes), dim)};
}

Shape broadcast_shape(const Shape& a, const Shape& b) {
  Shape result = with_rank(a, b.size());
  const Shape other = with_rank(b, a.size());
  for (std::size_t dim = 0; dim < result.size(); ++dim) {
    if (result[dim] == 1) result[dim] = other[dim];
    if (other[dim] != 1 && other[dim] != result[dim]) {
      throw InputError(fmt::format("the shapes {} and {} do not broadcast: {} differs from {} and neither is 1",
                                   ir::format_list(a), ir::format_list(b), result[dim], other[dim]));
    }
  }
  return result;
}

std::vector<int> dim_range(int first, int end) {
  std::vector<int> dims;
  for (int dim = first; dim < end; ++dim) dims.push_back(dim);
  return dims;
}

Expr operator*(const Expr& a, const Expr& b) {
  if (is_plain_one(b)) return a;
  if (is_plain_one(a)) return b;
  return map(Function::mul, {a, b});
}

Expr operator/(const Expr& a, const Expr& b) {
  return quotient(is_short(b, 16) ? Function::short_div : Function::div, a, b);
}

Expr fast_div(const Expr& a, const Expr& b) { return quotient(Function::fast_div, a, b); }

Expr abs(const Expr& x) {
  if (!is_integer(x.dtype())) return map(Function::abs, {x});
  return x.dtype() == uint8 ? x : maximum(x, 0.0 - x);
}

Expr routed(const Expr& value, const std::function<Expr()>& route) {
  if (value.constant() || !value.graph().has_routes || is_integer(value.dtype())) return value;
  const ir::NodeId other = route().node();
  const ir::Node node = value.graph()[value.node()];
  return {value.graph(),
          value.graph().intern({ir::Route{}, {value.node(), other}, node.shape, node.dtype, node.origin})};
}

Expr pow(const Expr& x, const Expr& exponent) {
  const double power = exponent.rank() == 0 ? exponent.constant().value_or(NAN) : NAN;  // NaN equals no case below
  if (power == 1.0) return x;
  if (power == 2.0) return x * x;
  if (power == 3.0) return x * x * x;
  if (is_integer(x.dtype()) && is_integer(exponent.dtype())) return map(Function::pow, {x, exponent});
  if (power == 0.5) return sqrt(x);
  if (power == -0.5) return rsqrt(x);
  if (power == -1.0) return 1 / x;
  if (power == -2.0) return 1 / (x * x);
  return map(Function::pow, {x, exponent});
}

Exponentials exponentials(const Expr& x, const std::vector<int>& dims) {
  const Expr peak = x.reduce(Statistic::peak, dims);
  const Expr sum = x.reduce(Statistic::exp_sum, dims);
  // Only +inf in a group makes its sum infinite, and PyTorch then gives NaN for the whole group.
  return {peak, select(sum < INFINITY, sum, NAN)};
}

Expr vector_norm(const Expr& x, double p, const std::vector<int>& dims) {
  if (p == INFINITY) return abs(x).reduce(Statistic::max, dims);
  if (p == -INFINITY) return abs(x).reduce(Statistic::min, dims);
  if (p == 0) return map(Function::not_equal, {x, 0}).reduce(Statistic::sum, dims);
  if (p == 2) return fast_sqrt((x * x).reduce(Statistic::sum, dims));
  // At zero the powers may be infinitely steep, and the norm is flat.
  const auto power = [](const Expr& base, double exponent) {
    return routed(pow(base, exponent), [&] { return pow(select(equal(base, 0.0), 1.0, base), exponent); });
  };
  return power(power(abs(x), p).reduce(Statistic::sum, dims), 1 / p);
}

}  // namespace fusechain::chain
