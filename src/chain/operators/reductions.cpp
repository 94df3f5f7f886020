#include <algorithm>
#include <utility>

#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using Axes = std::vector<int>;
/// Keeps the reduced dimensions, with extents of 1.
using Formula = Expr (*)(const Expr& x, const Axes& dims, const Call& c);

Operator reduction(std::string_view name, std::vector<Parameter> options, Result result, Formula formula) {
  options.insert(options.begin(), {input_tensor(), {"dim", Kind::integers, None{}}});
  return {name, std::move(options), result, [=](Call& c) {
            const Expr x = c.input();
            const Axes dims = c.reduced_dims("dim", x.rank());
            const Expr reduced = formula(x, dims, c);
            return c.flag("keepdim") ? reduced : reduced.squeeze(dims);
          }};
}

/// Unlike PyTorch's, the sum of a mask is f32.
std::optional<DType> of_a_sum(const Call& c) {
  return c.given("input").dtype() == boolean ? std::optional(f32) : std::nullopt;
}

Expr sum(const Expr& x, const Axes& dims, const Call& /*c*/) { return x.reduce(Statistic::sum, dims); }

/// Not Statistic::mean, since a sum treats infinities as PyTorch does.
Expr mean(const Expr& x, const Axes& dims, const Call& c) { return sum(x, dims, c) / x.count_as_number(dims); }

Expr product(const Expr& x, const Axes& dims, const Call& /*c*/) { return x.reduce(Statistic::product, dims); }

/// The extreme of nothing is an infinity, which is on the right side of zero.
template <Statistic kExtreme>
Expr truth(const Expr& x, const Axes& dims, const Call& /*c*/) {
  return map(Function::not_equal, {x, 0.0}).reduce(kExtreme, dims) > 0.0;
}

void require_elements(const Expr& x, const Axes& dims) {
  if (x.count(dims) == 0) {
    throw InputError(
        fmt::format("cannot reduce a dimension of extent 0, got the shape {}", ir::format_list(x.shape())));
  }
}

template <Statistic kExtreme>
Expr extreme(const Expr& x, const Axes& dims, const Call& /*c*/) {
  require_elements(x, dims);
  return x.reduce(kExtreme, dims);
}

std::optional<DType> of_values_and_indices(const Call& c) {
  return c.which_of(c.has("dim") ? 2 : 1) == 1 ? std::optional(int64) : std::nullopt;
}

/// `argmax` and `argmin` have no values. `max` and `min` have no indices unless they have a `dim`.
Operator extreme_with_index(std::string_view name, Statistic extreme, bool has_values) {
  Operator op = {name,
                 {input_tensor(), {"dim", Kind::integer, None{}}, {"keepdim", Kind::flag, false}},
                 Result::like_input,
                 [=](Call& c) {
                   const Expr x = c["input"];
                   const Axes dims = c.reduced_dims("dim", x.rank());
                   const bool wants_index = !has_values || c.which_of(c.has("dim") ? 2 : 1) == 1;
                   require_elements(x, dims);
                   const Expr found = wants_index    ? position_of(extreme, x, dims)
                                      : c.has("dim") ? first_extreme(extreme, x, dims)
                                                     : x.reduce(extreme, dims);
                   return c.flag("keepdim") ? found : found.squeeze(dims);
                 }};
  return with_steps(has_values ? with_several_results(with_dtype(of_values_and_indices, op))
                               : with_dtype(of_an_index, op));
}

/// The index is that of the last of equal values.
Operator running_extreme(std::string_view name, Statistic extreme) {
  return with_steps(with_several_results(with_dtype(
      of_values_and_indices,
      {name, {input_tensor(), {"dim", Kind::integer}}, Result::like_input, [=](Call& c) {
         const Expr x = c["input"];
         const int dim = c.dim("dim", x.rank());
         if (c.which_of(2) == 0) return x.rank() == 0 ? x : x.scan(extreme, dim);
         if (x.rank() == 0) return x.number(0);
         const Expr position = x.position_in({dim}, std::in_range<int>(x.extent(dim).at_capacity()) ? int32 : int64);
         return select(is_extreme(x, x.scan(extreme, dim)), position, 0.0).scan(Statistic::max, dim);
       }})));
}

Expr logsumexp(const Expr& x, const Axes& dims, const Call& /*c*/) {
  const Expr peak = x.reduce(Statistic::peak, dims);
  return peak + log(x.reduce(Statistic::exp_sum, dims));
}

Expr variance(const Expr& x, const Axes& dims, const Call& c) {
  if (c.has("unbiased") && c.has("correction")) throw InputError("takes 'unbiased' or 'correction', not both");
  double correction = c.has("correction") ? c.number("correction") : 1;
  if (c.has("unbiased") && !c.flag("unbiased")) correction = 0;
  const Expr count = x.count_as_number(dims);
  return x.reduce(Statistic::variance, dims) * (count / maximum(count - correction, 0.0));
}

Expr deviation(const Expr& x, const Axes& dims, const Call& c) {
  const Expr squared = variance(x, dims, c);
  return routed(sqrt(squared), [&] { return fast_sqrt(squared); });  // which is flat at zero
}

Operator scan(std::string_view name, std::vector<Parameter> options, Result result, Statistic statistic) {
  options.insert(options.begin(), {input_tensor(), {"dim", Kind::integer}});
  return {name, std::move(options), result, [=](Call& c) {
            const Expr x = c.input();
            const int dim = c.dim("dim", x.rank());
            return x.rank() == 0 ? x : x.scan(statistic, dim);
          }};
}

}  // namespace

std::vector<Operator> reduction_operators() {
  using enum Result;
  const Parameter keepdim = {"keepdim", Kind::flag, false};
  const std::vector<Parameter> corrected = {
      {"unbiased", Kind::flag, None{}}, keepdim, {"correction", Kind::number, None{}}};
  return {
      with_dtype(of_a_sum, reduction("sum", {keepdim, optional_dtype()}, accumulated, sum)),
      reduction("mean", {keepdim, optional_dtype()}, float_input, mean),
      reduction("prod", {keepdim, optional_dtype()}, accumulated, product),
      reduction("any", {keepdim}, mask, truth<Statistic::max>),
      reduction("all", {keepdim}, mask, truth<Statistic::min>),
      reduction("amax", {keepdim}, like_input, extreme<Statistic::max>),
      reduction("amin", {keepdim}, like_input, extreme<Statistic::min>),
      reduction("logsumexp", {keepdim}, floating, logsumexp),
      reduction("var", corrected, float_input, variance),
      reduction("std", corrected, float_input, deviation),
      scan("cumsum", {optional_dtype()}, accumulated, Statistic::sum),
      scan("cumprod", {optional_dtype()}, accumulated, Statistic::product),
      scan("logcumsumexp", {}, floating, Statistic::log_sum_exp),
      extreme_with_index("argmax", Statistic::max, false),
      extreme_with_index("argmin", Statistic::min, false),
      extreme_with_index("max", Statistic::max, true),
      extreme_with_index("min", Statistic::min, true),
      running_extreme("cummax", Statistic::max),
      running_extreme("cummin", Statistic::min),
  };
}

}  // namespace fusechain::chain
