// Maxima and minima, with the position and the gradient that PyTorch gives them where several are equal.
#include <utility>

#include "chain/expr.hpp"

namespace fusechain::chain {

Expr at_least(const Expr& x, const Expr& bound) {
  return routed(maximum(x, bound), [&] {
    return select(map(Function::less_equal, {bound, x}), x, select(x < bound, bound, 0.0));
  });
}

Expr at_most(const Expr& x, const Expr& bound) {
  return routed(minimum(x, bound), [&] {
    return select(map(Function::less_equal, {x, bound}), x, select(x > bound, bound, 0.0));
  });
}

Expr is_extreme(const Expr& x, const Expr& found) {
  return is_integer(x.dtype()) ? equal(x, found) : maximum(equal(x, found), not_equal(x, x));
}

// A value and its position share 64 bits if they can, so that one pass finds both.
Expr position_of(Statistic extreme, const Expr& x, const std::vector<int>& dims) {
  constexpr double kLowWord = 0xFFFFFFFF;
  const Expr position = x.position_in(dims);
  if (x.dtype() == int64 || x.count(dims).at_capacity() > std::int64_t{1} << 32)
    return select(is_extreme(x, x.reduce(extreme, dims)), position, x.number(x.count(dims)))
        .reduce(Statistic::min, dims);
  const auto inverted = [](const Expr& whole) { return map(Function::bit_xor, {whole, -1}); };
  const auto low_word = [](const Expr& whole) { return map(Function::bit_and, {whole, kLowWord}); };
  Expr key = x;
  if (extreme == Statistic::min) key = is_integer(x.dtype()) ? inverted(x) : map(Function::neg, {x});
  if (!is_integer(x.dtype())) key = {x.graph(), x.graph().map(Function::order_key, {key.node()}, int32)};
  const Expr both =
      map(Function::bit_or, {map(Function::shift_left, {key.as(int64), 32}), low_word(inverted(position))});
  return low_word(inverted(both.reduce(Statistic::max, dims)));
}

Expr first_extreme(Statistic extreme, const Expr& x, const std::vector<int>& dims) {
  const Expr found = x.reduce(extreme, dims);
  return routed(found, [&] {
    // This is all that a backward pass needs, so it is narrow, and has the shape and layout of the result.
    const std::int64_t count = x.count(dims).at_capacity();
    const DType dtype = count <= 256 ? uint8 : std::in_range<int>(count) ? int32 : int64;
    const Expr position = position_of(extreme, x, dims).squeeze(dims).as(dtype).reshape(found.shape());
    return select(equal(x.position_in(dims, dtype == uint8 ? int32 : dtype), position), x, 0.0)
        .reduce(Statistic::sum, dims);
  });
}

}  // namespace fusechain::chain
