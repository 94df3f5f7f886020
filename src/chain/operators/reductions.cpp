#include <algorithm>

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

Expr sum(const Expr& x, const Axes& dims, const Call& /*c*/) { return x.reduce(Statistic::sum, dims); }

/// Not Statistic::mean, since a sum treats infinities as PyTorch does.
Expr mean(const Expr& x, const Axes& dims, const Call& c) { return sum(x, dims, c) / x.count_as_number(dims); }

Expr product(const Expr& x, const Axes& dims, const Call& /*c*/) { return x.reduce(Statistic::product, dims); }

/// The extreme of nothing is an infinity, which is on the right side of zero.
template <Statistic kExtreme>
Expr truth(const Expr& x, const Axes& dims, const Call& /*c*/) {
  return map(Function::not_equal, {x, 0.0}).reduce(kExtreme, dims) > 0.0;
}

template <Statistic kExtreme>
Expr extreme(const Expr& x, const Axes& dims, const Call& /*c*/) {
  if (x.count(dims) == 0) {
    throw InputError(
        fmt::format("cannot reduce a dimension of extent 0, got the shape {}", ir::format_list(x.shape())));
  }
  return x.reduce(kExtreme, dims);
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

Expr deviation(const Expr& x, const Axes& dims, const Call& c) { return sqrt(variance(x, dims, c)); }

Operator scan(std::string_view name, std::vector<Parameter> options, Statistic statistic) {
  options.insert(options.begin(), {input_tensor(), {"dim", Kind::integer}});
  return {name, std::move(options), Result::floating, [=](Call& c) {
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
      reduction("sum", {keepdim, optional_dtype()}, floating, sum),
      reduction("mean", {keepdim, optional_dtype()}, float_input, mean),
      reduction("prod", {keepdim, optional_dtype()}, floating, product),
      reduction("any", {keepdim}, mask, truth<Statistic::max>),
      reduction("all", {keepdim}, mask, truth<Statistic::min>),
      reduction("amax", {keepdim}, like_input, extreme<Statistic::max>),
      reduction("amin", {keepdim}, like_input, extreme<Statistic::min>),
      reduction("logsumexp", {keepdim}, floating, logsumexp),
      reduction("var", corrected, float_input, variance),
      reduction("std", corrected, float_input, deviation),
      scan("cumsum", {optional_dtype()}, Statistic::sum),
      scan("cumprod", {optional_dtype()}, Statistic::product),
      scan("logcumsumexp", {}, Statistic::log_sum_exp),
  };
}

}  // namespace fusechain::chain
