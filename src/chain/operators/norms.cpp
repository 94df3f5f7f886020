#include <algorithm>
#include <limits>

#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

struct Moments {
  Expr mean;
  Expr variance;
};

Moments moments(const Expr& x, const std::vector<int>& dims) {
  return {x.reduce(Statistic::mean, dims), x.reduce(Statistic::variance, dims)};
}

/// Subtracting first, rather than folding the mean into a shift, makes a constant group exactly zero.
Expr standardize(const Call& c, const Expr& x, const Moments& moments) {
  const Expr centred = x - moments.mean;
  return centred * rsqrt(moments.variance + c["eps"]);
}

/// A parameter with the extents of x's dimensions [first, end), ready to broadcast along the others.
Expr parameter(const Call& c, std::string_view name, const Expr& x, int first, int end) {
  const Shape shape = x.shape();
  Shape extents(shape.begin() + first, shape.begin() + end);
  const Expr value = c.shaped(name, extents);
  extents.resize(shape.size() - static_cast<std::size_t>(first), 1);
  return value.reshape(extents);
}

Expr affine(const Call& c, Expr x, int first, int end) {
  if (c.has("weight")) x = x * parameter(c, "weight", x, first, end);
  if (c.has("bias")) x = x + parameter(c, "bias", x, first, end);
  return x;
}

Expr input_with_channels(const Call& c) {
  const Expr x = c.input();
  if (x.rank() < 2) {
    throw InputError(
        fmt::format("the input needs at least 2 dimensions, got the shape {}", ir::format_list(x.shape())));
  }
  return x;
}

void update_running_statistics(Call& c, const Expr& x, int channel, const Moments& batch, const Expr& count) {
  const Shape channels = {x.extent(channel)};
  if (channels[0] > 0 && c["running_mean"].node() == c["running_var"].node()) {
    throw InputError("'running_mean' and 'running_var' are updated in place, so they must be different inputs");
  }
  const auto blend = [&](std::string_view name, Expr statistic) {
    // Statistics of single instances are averaged over the batch.
    if (channel == 1 && statistic.extent(0) > 1)
      statistic = fast_div(statistic.reduce(Statistic::sum, {0}), statistic.count_as_number({0}));
    const Expr kept = c.shaped(name, channels) * (1 - c["momentum"]);
    if (ir::element_count(x.shape()) > 0) c.update(name, kept + statistic.reshape(channels) * c["momentum"]);
  };
  blend("running_mean", batch.mean);
  blend("running_var", batch.variance * (count / (count - 1)));
}

/// Batch and instance norm, which differ in the dimensions that they reduce.
Expr channel_norm(Call& c, const Expr& x, int channel, const std::vector<int>& dims, std::string_view own_statistics) {
  const bool tracks = c.has("running_mean");
  if (tracks != c.has("running_var")) throw InputError("'running_mean' and 'running_var' must be given together");
  if (!c.flag(own_statistics)) {
    if (!tracks) throw InputError(fmt::format("needs 'running_mean' and 'running_var', or {}=true", own_statistics));
    const Moments running = {parameter(c, "running_mean", x, channel, channel + 1),
                             parameter(c, "running_var", x, channel, channel + 1)};
    return affine(c, standardize(c, x, running), channel, channel + 1);
  }
  if (x.count(dims) == 1) {
    throw InputError(
        fmt::format("needs more than 1 value in each normalised group, got the shape {}", ir::format_list(x.shape())));
  }
  const Moments batch = moments(x, dims);
  const Expr result = affine(c, standardize(c, x, batch), channel, channel + 1);
  if (tracks) update_running_statistics(c, x, channel, batch, x.count_as_number(dims));
  return result;
}

Expr batch_norm(Call& c) {
  const Expr x = input_with_channels(c);
  std::vector<int> dims = dim_range(0, x.rank());
  dims.erase(dims.begin() + 1);
  return channel_norm(c, x, 1, dims, "training");
}

Expr instance_norm(Call& c) {
  const Expr x = input_with_channels(c);
  const int channel = x.rank() == 2 ? 0 : 1;
  return channel_norm(c, x, channel, dim_range(channel + 1, x.rank()), "use_input_stats");
}

Expr group_norm(Call& c) {
  const Expr x = input_with_channels(c);
  const std::int64_t groups = c.integer("num_groups");
  if (groups < 1 || x.extent(1) % groups != 0) {
    throw InputError(
        fmt::format("'num_groups' must be positive and divide the {} channels, got {}", x.extent(1), groups));
  }
  Shape split = x.shape();
  split[1] = split[1] / groups;
  split.insert(split.begin() + 1, groups);
  const Expr grouped = x.reshape(split);
  return affine(c, standardize(c, grouped, moments(grouped, dim_range(2, grouped.rank()))).reshape(x.shape()), 1, 2);
}

std::vector<int> normalized_dims(const Call& c, const Expr& x) {
  const Shape shape = x.shape();
  const Shape last = c.extents("normalized_shape");
  if (last.empty() || last.size() > shape.size() || !std::equal(last.rbegin(), last.rend(), shape.rbegin())) {
    throw InputError(fmt::format("'normalized_shape' must be the last extents of the input {}, got {}",
                                 ir::format_list(shape), ir::format_list(last)));
  }
  return dim_range(x.rank() - static_cast<int>(last.size()), x.rank());
}

Expr layer_norm(Call& c) {
  const Expr x = c.input();
  const std::vector<int> dims = normalized_dims(c, x);
  return affine(c, standardize(c, x, moments(x, dims)), dims.front(), x.rank());
}

Expr rms_norm(Call& c) {
  const Expr x = c.input();
  const std::vector<int> dims = normalized_dims(c, x);
  const Expr eps = c.has("eps") ? c["eps"] : Expr(std::numeric_limits<float>::epsilon());
  const Expr mean_square = fast_div((x * x).reduce(Statistic::sum, dims), x.count_as_number(dims));
  return affine(c, x * rsqrt(mean_square + eps), dims.front(), x.rank());
}

Expr normalize(Call& c) {
  const Expr x = c.input();
  return x * fast_div(1, at_least(vector_norm(x, c.number("p"), c.reduced_dims("dim", x.rank())), c["eps"]));
}

Exponentials exponentials(const Call& c) {
  const Expr x = c.input();
  std::vector<int> dims = c.reduced_dims("dim", x.rank());
  if (!c.has("dim") && x.rank() > 0) dims = {x.rank() == 1 || x.rank() == 3 ? 0 : 1};  // PyTorch's implicit choice
  return chain::exponentials(x, dims);
}

Expr softmax(Call& c) {
  const Exponentials e = exponentials(c);
  const Expr scale = fast_div(1, e.sum);
  return fast_exp(c.input() - e.peak) * scale;
}

Expr log_softmax(Call& c) {
  const Exponentials e = exponentials(c);
  return c.input() - e.peak - log(e.sum);
}

}  // namespace

std::vector<Operator> norm_operators() {
  using enum Result;
  const Parameter x = input_tensor();
  const Parameter mean = optional_tensor("running_mean");
  const Parameter variance = optional_tensor("running_var");
  const Parameter weight = optional_tensor("weight");
  const Parameter bias = optional_tensor("bias");
  const Parameter momentum = {"momentum", Kind::scalar, 0.1};
  const Parameter eps = {"eps", Kind::scalar, 1e-5};
  const Parameter shape = {"normalized_shape", Kind::sizes};
  const Parameter dim = {"dim", Kind::integer, None{}};
  return {
      {"instance_norm",
       {x, mean, variance, weight, bias, {"use_input_stats", Kind::flag, true}, momentum, eps},
       float_input,
       instance_norm},
      {"batch_norm",
       {x, mean, variance, weight, bias, {"training", Kind::flag, false}, momentum, eps},
       float_input,
       batch_norm},
      {"layer_norm", {x, shape, weight, bias, eps}, float_input, layer_norm},
      {"group_norm", {x, {"num_groups", Kind::integer}, weight, bias, eps}, float_input, group_norm},
      {"rms_norm", {x, shape, weight, {"eps", Kind::scalar, None{}}}, float_input, rms_norm},
      {"normalize",
       {x, {"p", Kind::number, 2.0}, {"dim", Kind::integers, 1.0}, {"eps", Kind::scalar, 1e-12}},
       float_input,
       normalize},
      {"softmax", {x, dim, optional_dtype()}, float_input, softmax},
      {"log_softmax", {x, dim, optional_dtype()}, float_input, log_softmax},
  };
}

}  // namespace fusechain::chain
