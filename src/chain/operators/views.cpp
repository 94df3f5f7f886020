#include <algorithm>
#include <cmath>

#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

/// The argument's extents, with a -1 worked out so that they hold `elements`.
Shape resolve_extents(const Call& c, std::string_view name, const Size& elements) {
  const Shape given = c.extents(name);
  if (std::count(given.begin(), given.end(), -1) > 1) {
    throw InputError(fmt::format("'{}' may have only one -1, got {}", name, format_list(given)));
  }
  Shape shape = given;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  ir::check_extents(shape);
  if (open != shape.end()) {
    if (ir::element_count(shape) == 0) {
      throw InputError(fmt::format("the -1 in {} is ambiguous beside an extent of 0", format_list(given)));
    }
    *open = elements / ir::element_count(shape);
  }
  if (ir::element_count(shape) != elements) {
    throw InputError(fmt::format("'{}' must hold {} elements, got {}", name, elements, format_list(given)));
  }
  return shape;
}

/// Puts `extents` in the place of the dimensions from `first` to `last`.
Expr replace_dims(const Expr& x, int first, int last, const Shape& extents) {
  Shape shape = x.shape();
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + last + 1), extents.begin(), extents.end());
  return x.reshape(shape);
}

Expr input_with_dims(const Call& c) {
  if (c.input().rank() == 0) throw InputError("the input needs at least 1 dimension, got none");
  return c.input();
}

Expr reshape(Call& c) { return c.input().reshape(resolve_extents(c, "shape", ir::element_count(c.input().shape()))); }

Expr flatten(Call& c) {
  const Expr x = c.input().rank() == 0 ? c.input().unsqueeze(0) : c.input();
  const int first = c.dim("start_dim", x.rank());
  const int last = c.dim("end_dim", x.rank());
  if (first > last) throw InputError(fmt::format("'start_dim' must not follow 'end_dim', got {} and {}", first, last));
  return replace_dims(x, first, last, {x.count(dim_range(first, last + 1))});
}

Expr unflatten(Call& c) {
  const Expr x = input_with_dims(c);
  const int dim = c.dim("dim", x.rank());
  if (c.extents("sizes").empty()) throw InputError("'sizes' must not be empty");
  return replace_dims(x, dim, dim, resolve_extents(c, "sizes", x.extent(dim)));
}

Expr permute(Call& c) {
  const Expr x = c.input();
  if (std::ssize(c.integers("dims")) != x.rank()) {
    throw InputError(fmt::format("'dims' must name each dimension of the input {}, got {}", format_list(x.shape()),
                                 format_list(c.integers("dims"))));
  }
  const std::vector<int> order = c.dims("dims", x.rank());
  return x.permute({order.begin(), order.end()});
}

Expr transpose(Call& c) {
  const Expr x = c.input();
  return x.transpose(c.dim("dim0", x.rank()), c.dim("dim1", x.rank()));
}

Expr squeeze(Call& c) {
  const Expr x = c.input();
  if (c.has("dim") && c.integers("dim").empty()) return x;
  std::vector<int> dims = c.reduced_dims("dim", x.rank());
  std::erase_if(dims, [&](int dim) { return x.extent(dim) != 1; });
  return x.squeeze(dims);
}

Expr unsqueeze(Call& c) { return c.input().unsqueeze(c.dim("dim", c.input().rank() + 1)); }

Expr expand(Call& c) {
  const Shape from = c.input().shape();
  Shape shape = c.extents("size");
  for (std::size_t back = 1; back <= std::min(from.size(), shape.size()); ++back) {
    if (shape[shape.size() - back] == -1) shape[shape.size() - back] = from[from.size() - back];
  }
  return c.input().broadcast_to(shape);
}

Expr narrow(Call& c) {
  const Expr x = input_with_dims(c);
  const int dim = c.dim("dim", x.rank());
  const Size given = c.extents("start")[0];
  const Size start = given < 0 ? given + x.extent(dim) : given;
  const Size length = c.extents("length")[0];
  if (start < 0 || length < 0 || start + length > x.extent(dim)) {
    throw InputError(
        fmt::format("'start' and 'length' must lie within the extent {}, got {} and {}", x.extent(dim), given, length));
  }
  return x.narrow(dim, start, length);
}

Expr pad(Call& c) {
  Expr x = c.input();
  const Shape amounts = c.extents("pad");
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank()) {
    throw InputError(fmt::format("'pad' must have a pair for each of the last dimensions of {}, got {}",
                                 format_list(x.shape()), format_list(amounts)));
  }
  const double fill = c.number("value");
  int dim = x.rank();
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const Size extent = x.extent(--dim);
    const auto is_possible = [&](const Size& amount) {
      return std::abs(static_cast<double>(amount.at_capacity())) <= ir::kMaxElements && amount >= -extent;
    };
    if (!is_possible(amounts[i]) || !is_possible(amounts[i + 1]) || extent + amounts[i] + amounts[i + 1] < 0) {
      throw InputError(fmt::format("cannot pad an extent of {} by {} and {}", extent, amounts[i], amounts[i + 1]));
    }
    x = x.window({.dim = dim, .offset = -amounts[i], .fill = fill}, extent + amounts[i] + amounts[i + 1], 1)
            .squeeze({dim + 1});
  }
  // Ending in a Map keeps a product from taking these windows for its own.
  return c.dtype() == boolean ? x.round(boolean) : map(Function::mul, {x, 1});
}

}  // namespace

std::vector<Operator> view_operators() {
  using enum Result;
  const Parameter x = input_tensor();
  const Parameter dim = {"dim", Kind::integer};
  const Parameter mode = {"mode", Kind::word, std::string("constant"), {"constant"}};
  return {
      {"reshape", {x, {"shape", Kind::sizes}}, like_input, reshape},
      {"flatten", {x, {"start_dim", Kind::integer, 0.0}, {"end_dim", Kind::integer, -1.0}}, like_input, flatten},
      {"unflatten", {x, dim, {"sizes", Kind::sizes}}, like_input, unflatten},
      {"permute", {x, {"dims", Kind::integers}}, like_input, permute},
      {"transpose", {x, {"dim0", Kind::integer}, {"dim1", Kind::integer}}, like_input, transpose},
      {"squeeze", {x, {"dim", Kind::integers, None{}}}, like_input, squeeze},
      {"unsqueeze", {x, dim}, like_input, unsqueeze},
      {"expand", {x, {"size", Kind::sizes}}, like_input, expand},
      {"narrow", {x, dim, {"start", Kind::size}, {"length", Kind::size}}, like_input, narrow},
      {"pad", {x, {"pad", Kind::sizes}, mode, {"value", Kind::number, 0.0}}, like_input, pad},
  };
}

}  // namespace fusechain::chain
