// Coordinates as values, and reading by index.
#include <cmath>
#include <limits>

#include "chain/operators/selection.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

Size count_whole_steps(const Call& c) {
  const auto limit = [&](std::string_view name) { return c.extents(name)[0]; };
  Size span = limit(c.has("end") ? "end" : "start");
  if (c.has("end") && !span.varies() && !limit("start").varies()) {
    std::int64_t difference = 0;
    if (__builtin_sub_overflow(span.at_capacity(), limit("start").at_capacity(), &difference))
      throw InputError("the distance from 'start' to 'end' overflows 64 bits");
    span = difference;
  } else if (c.has("end")) {
    span -= limit("start");
  }
  const std::int64_t step = limit("step");
  constexpr std::int64_t kLeast = std::numeric_limits<std::int64_t>::min();
  if (step == kLeast || (!span.varies() && span.at_capacity() == kLeast))
    throw InputError("'step' and the distance from 'start' to 'end' must be above -2^63");
  if (step < 0) span = -span;
  return span <= 0 ? span : (span - 1) / std::abs(step) + 1;
}

Expr arange(Call& c) {
  const bool has_whole_limits = is_integer(c.promoted_dtype());
  const auto number = [&](std::string_view name) {
    return c.word(name).empty() ? c.number(name) : static_cast<double>(c.extents(name)[0]);
  };
  if (number("step") == 0) throw InputError("'step' must not be 0");
  const double steps =
      has_whole_limits ? 0 : (c.has("end") ? number("end") - number("start") : number("start")) / number("step");
  if (!(std::abs(steps) < ir::kMaxElements))
    throw InputError("'start' and 'end' must be finite, and at most 2^60 steps apart");
  const Size count = has_whole_limits ? count_whole_steps(c) : Size(std::llround(steps < 0 ? -1 : std::ceil(steps)));
  if (count < 0) throw InputError("'step' must lead from 'start' towards 'end'");

  // Whole limits count in int64, and others in float32, whatever the result is rounded to.
  const DType counted = has_whole_limits ? int64 : f32;
  const Expr step = c.given("step").as(counted);
  const Expr distance = step.iota({count}).as(counted) * step;
  const Expr values = c.has("end") ? distance + c.given("start").as(counted) : distance;
  return c.dtype() == c.promoted_dtype() ? values : values.round(c.dtype());
}

Operator triangle(std::string_view name, bool is_lower) {
  return {name, {input_tensor(), {"diagonal", Kind::size, 0.0}}, Result::like_input, [=](Call& c) {
            const Expr x = c.input();
            if (x.rank() < 2) throw InputError(fmt::format("the input needs at least 2 dimensions, got {}", x.rank()));
            const Expr edge = x.position_in({x.rank() - 2}) + x.number(c.extents("diagonal")[0]);
            const Expr column = x.position_in({x.rank() - 1});
            return select(map(Function::less_equal, {is_lower ? column : edge, is_lower ? edge : column}), x, 0.0);
          }};
}

Expr one_hot(Call& c) {
  const Expr given = c.whole("input");
  const Size count = c.extents("num_classes")[0];
  if (count < 1) throw InputError(fmt::format("'num_classes' must be at least 1, got {}", count));
  const Expr classes = given.iota({count});
  return equal(select_along(classes, 0, given, IndexRange::checked).gather(classes).unsqueeze(given.rank()), classes);
}

std::optional<DType> of_the_table(const Call& c) { return c.given("weight").dtype(); }

Expr embedding(Call& c) {
  const Expr table = c["weight"];
  if (table.rank() != 2) throw InputError(fmt::format("'weight' must be a matrix, got {}", format_list(table.shape())));
  return select_along(table, 0, c.whole("input"), IndexRange::checked).gather(table);
}

Expr with_a_dim(const Expr& x) { return x.rank() == 0 ? x.unsqueeze(0) : x; }

Expr gather(Call& c) {
  const Expr x = with_a_dim(c.input());
  const Expr index = c.whole("index");
  const int dim = c.dim("dim", x.rank());
  if (ir::element_count(index.shape()) == 0) return x.full(index.shape(), 0, x.dtype());
  return select_each(x, dim, with_a_dim(index)).gather(x).reshape(index.shape());
}

Expr index_select(Call& c) {
  const Expr x = with_a_dim(c.input());
  const Expr index = with_a_dim(c.whole("index"));
  if (index.rank() > 1) throw InputError(fmt::format("'index' must be a vector, got {}", format_list(index.shape())));
  const Expr chosen = select_along(x, c.dim("dim", x.rank()), index, IndexRange::checked).gather(x);
  return c.input().rank() == 0 && index.extent(0) == 1 ? chosen.reshape({}) : chosen;
}

}  // namespace

std::vector<Operator> indexing_operators() {
  using enum Result;
  const Parameter x = input_tensor();
  const Parameter dim = {"dim", Kind::integer};
  const Parameter index = {"index", Kind::tensor};
  return {
      {"arange",
       {{"start", Kind::quantity},
        {"end", Kind::quantity, None{}},
        {"step", Kind::quantity, std::int64_t{1}},
        optional_dtype()},
       promoted,
       arange},
      triangle("tril", true),
      triangle("triu", false),
      with_dtype(of_an_index, {"one_hot", {x, {"num_classes", Kind::size}}, like_input, one_hot}),
      with_dtype(of_the_table, {"embedding", {x, {"weight", Kind::tensor}}, like_input, embedding}),
      {"gather", {x, dim, index}, like_input, gather},
      {"index_select", {x, dim, index}, like_input, index_select},
      {"index",
       {x, {"indices", Kind::tensors}},
       like_input,
       [](Call& c) { return select_listed(c.input(), c.tensors("indices")).gather(c.input()); }},
  };
}

}  // namespace fusechain::chain
