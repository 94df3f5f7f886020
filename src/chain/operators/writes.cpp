// Writing to part of a tensor: into a copy of it or, if the operator's name ends in an underscore, into an input.
#include "chain/operators/selection.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

struct Write {
  Selection places;  ///< in the first argument
  Expr values;
};

/// The same places in `whole`, of which `view` takes the tensor that they are in.
Selection through_view(const Selection& places, const Expr& whole, const std::function<Expr(const Expr&)>& view) {
  Selection found = select_all(whole);
  found.shape = places.shape;
  for (Expr& index : found.indices) index = places.gather(view(index.broadcast_to(whole.shape())));
  return found;
}

Operator copying(std::string_view name, const std::vector<Parameter>& parameters, Write (*write)(const Call&)) {
  return {name, parameters, Result::like_input, [=](Call& c) {
            const auto [places, values] = write(c);
            return places.scatter(c.input(), values);
          }};
}

bool is_whole_input(const Call& c) { return c.viewed_alike(c.viewed_input()).node() == c.viewed_input().node(); }

Expr write_in_place(Call& c, const Write& write) {
  const Expr whole = c.viewed_input();
  if (ir::element_count(write.places.shape) == 0) return c.input();
  const auto view = [&](const Expr& x) { return c.viewed_alike(x); };
  const Selection places = is_whole_input(c) ? write.places : through_view(write.places, whole, view);
  return c.update_viewed_input(places.scatter(whole, write.values));
}

Operator in_place(std::string_view name, const std::vector<Parameter>& parameters, Write (*write)(const Call&)) {
  return {.name = name,
          .parameters = parameters,
          .result = Result::view,
          .lower = [=](Call& c) { return write_in_place(c, write(c)); },
          .writes_in_place = true};
}

/// PyTorch drops the leading extents of 1 that a source has too many.
Expr fitted(const Expr& values, const Shape& shape) {
  const int spare = values.rank() - static_cast<int>(shape.size());
  return spare > 0 && values.count(dim_range(0, spare)) == 1 ? values.squeeze(dim_range(0, spare)) : values;
}

Write to_all(const Call& c) { return {select_all(c.input()), fitted(c["src"], c.input().shape())}; }

Expr copy(Call& c) {
  const Expr whole = c.viewed_input();
  if (ir::element_count(c.input().shape()) == 0 || !is_whole_input(c)) return write_in_place(c, to_all(c));
  const Expr given = to_all(c).values;
  const Expr values = (given.dtype() == whole.dtype() ? given : given.round(whole.dtype())).broadcast_to(whole.shape());
  // A node of its own, which no later view looks past.
  const ir::Node copied = {ir::Map{Function::identity}, {values.node()}, whole.shape(), whole.dtype(), "copy_"};
  return c.update_viewed_input({whole.graph(), whole.graph().intern(copied)});
}

Write to_slice(const Call& c) {
  const Expr x = input_with_dims(c);
  const Expr part = sliced(c, x);
  return {through_view(select_all(part), x, [&](const Expr& each) { return sliced(c, each); }),
          c.shaped("src", part.shape())};
}

Write to_rows(const Call& c) {
  const Expr x = input_with_dims(c);
  const Expr index = c.whole("index");
  if (index.rank() > 1) throw InputError(fmt::format("'index' must be a vector, got {}", format_list(index.shape())));
  const Selection rows =
      select_along(x, c.dim("dim", x.rank()), index.reshape({ir::element_count(index.shape())}), IndexRange::checked);
  return {rows, c.shaped("source", rows.shape)};
}

Write to_listed(const Call& c) {
  const Selection places = select_listed(c.input(), c.tensors("indices"));
  return {places, fitted(c.fitting("values"), places.shape)};
}

Write to_each(const Call& c) {
  const Expr x = input_with_dims(c);
  const Selection places = select_each(x, c.dim("dim", x.rank()), c.whole("index"));
  Expr values = c.fitting("src");
  for (int dim = 0; dim < values.rank(); ++dim) {
    if (values.rank() != x.rank() || values.extent(dim) < places.shape[dim]) {
      throw InputError(fmt::format("'src' must have the rank of 'index' {}, and be no smaller, got {}",
                                   format_list(places.shape), format_list(c["src"].shape())));
    }
    values = values.narrow(dim, 0, places.shape[dim]);
  }
  return {places, values};
}

}  // namespace

std::vector<Operator> writing_operators() {
  const Parameter x = input_tensor();
  const Parameter dim = {"dim", Kind::integer};
  const Parameter index = {"index", Kind::tensor};
  const std::vector<Parameter> rows = {x, dim, index, {"source", Kind::tensor}};
  const std::vector<Parameter> listed = {x, {"indices", Kind::tensors}, {"values", Kind::operand}};
  const std::vector<Parameter> each = {x, dim, index, {"src", Kind::operand}};
  return {
      {.name = "copy_",
       .parameters = {x, {"src", Kind::operand}},
       .result = Result::view,
       .lower = copy,
       .writes_in_place = true},
      copying("slice_scatter", with_slice({x, {"src", Kind::tensor}}), to_slice),
      copying("index_copy", rows, to_rows),
      in_place("index_copy_", rows, to_rows),
      copying("index_put", listed, to_listed),
      in_place("index_put_", listed, to_listed),
      copying("scatter", each, to_each),
      in_place("scatter_", each, to_each),
  };
}

}  // namespace fusechain::chain
