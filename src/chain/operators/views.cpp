#include <algorithm>
#include <numeric>

#include "chain/operators/selection.hpp"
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
    const Size others = ir::element_count(shape);
    if (!elements.varies() && !others.varies() && !is_multiple(elements, others.at_capacity())) {
      throw InputError(
          fmt::format("'{}' must hold {} elements, got {}: its other extents make {}, which does not divide that", name,
                      elements, format_list(given), others));
    }
    *open = elements / others;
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

Expr select_index(Call& c) {
  const Expr x = input_with_dims(c);
  const int dim = c.dim("dim", x.rank());
  const Size index = c.extents("index")[0];
  if (index < -x.extent(dim) || index >= x.extent(dim))
    throw InputError(fmt::format("'index' must be from {} to {}, got {}", -x.extent(dim), x.extent(dim) - 1, index));
  return x.narrow(dim, index < 0 ? index + x.extent(dim) : index, 1).squeeze({dim});
}

Expr flip(Call& c) {
  const std::vector<int> dims = c.dims("dims", c.input().rank());
  return c.input().rank() == 0 ? c.input() : c.input().flip(dims);
}

/// One of the pieces of `length`, of which the last may be shorter.
Expr even_piece(const Call& c, const Size& length) {
  const Expr x = c.input();
  const int dim = c.dim("dim", x.rank());
  const std::int64_t count = is_multiple(x.extent(dim), length) ? x.extent(dim) / length : x.extent(dim) / length + 1;
  const Size start = length * c.which_of(count);
  return x.narrow(dim, start, std::min(length, x.extent(dim) - start));
}

Expr chunk(Call& c) {
  const Expr x = input_with_dims(c);
  const Size extent = x.extent(c.dim("dim", x.rank()));
  const std::int64_t chunks = c.integer("chunks");
  if (chunks < 1) throw InputError(fmt::format("'chunks' must be at least 1, got {}", chunks));
  if (extent != 0) return even_piece(c, (extent + chunks - 1) / chunks);
  static_cast<void>(c.which_of(chunks));
  return x;
}

Expr split(Call& c) {
  const Expr x = input_with_dims(c);
  const int dim = c.dim("dim", x.rank());
  const Shape lengths = c.extents("split_size_or_sections");
  if (lengths.size() == 1 && lengths[0] > 0 && x.extent(dim) != 0) return even_piece(c, lengths[0]);
  const auto is_impossible = [](const Size& length) { return length < 0 || length > ir::kMaxElements / 4096; };
  const auto sum = [&](std::ptrdiff_t count) {
    return std::accumulate(lengths.begin(), lengths.begin() + count, Size());
  };
  const int piece = c.which_of(std::ssize(lengths));
  if (std::ranges::any_of(lengths, is_impossible) ||
      (sum(std::ssize(lengths)) != x.extent(dim) && (lengths.size() > 1 || x.extent(dim) != 0)))
    throw InputError(
        fmt::format("the sizes must add up to the extent {}, got {}", x.extent(dim), format_list(lengths)));
  return x.extent(dim) == 0 ? x : x.narrow(dim, sum(piece), lengths[piece]);
}

}  // namespace

std::vector<Operator> view_operators() {
  using enum Result;
  const Parameter x = input_tensor();
  const Parameter dim = {"dim", Kind::integer};
  const Parameter first_dim = {"dim", Kind::integer, 0.0};
  return {
      {"reshape", {x, {"shape", Kind::sizes}}, view, reshape},
      {"flatten", {x, {"start_dim", Kind::integer, 0.0}, {"end_dim", Kind::integer, -1.0}}, view, flatten},
      {"unflatten", {x, dim, {"sizes", Kind::sizes}}, view, unflatten},
      {"permute", {x, {"dims", Kind::integers}}, view, permute},
      {"transpose", {x, {"dim0", Kind::integer}, {"dim1", Kind::integer}}, view, transpose},
      {"squeeze", {x, {"dim", Kind::integers, None{}}}, view, squeeze},
      {"unsqueeze", {x, dim}, view, unsqueeze},
      {"expand", {x, {"size", Kind::sizes}}, view, expand},
      {"narrow", {x, dim, {"start", Kind::size}, {"length", Kind::size}}, view, narrow},
      {"select", {x, dim, {"index", Kind::size}}, view, select_index},
      {"slice", with_slice({x}), view, [](Call& c) { return sliced(c, input_with_dims(c)); }},
      {"flip", {x, {"dims", Kind::integers}}, like_input, flip},
      with_several_results({"chunk", {x, {"chunks", Kind::integer}, first_dim}, view, chunk}),
      with_several_results({"split", {x, {"split_size_or_sections", Kind::sizes}, first_dim}, view, split}),
  };
}

}  // namespace fusechain::chain
