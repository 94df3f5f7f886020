#include <limits>
#include <utility>

#include "chain/operators/sliding.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

std::vector<Slide> pool_slides(const Call& c, const Expr& x, int spatial_rank, double fill) {
  const Integers kernel = c.sizes("kernel_size", spatial_rank, 1);
  const Integers stride = c.integers("stride").empty() ? kernel : c.sizes("stride", spatial_rank, 1);
  const Integers padding = c.sizes("padding", spatial_rank, 0);
  const Integers dilation = c.has("dilation") ? c.sizes("dilation", spatial_rank, 1) : Integers(kernel.size(), 1);
  const bool ceil_mode = c.flag("ceil_mode");

  std::vector<Slide> slides;
  for (std::size_t i = 0; i < kernel.size(); ++i) {
    if (padding[i] > kernel[i] / 2) {
      throw InputError(fmt::format("'padding' must be at most half the kernel size {}, got {}", kernel[i], padding[i]));
    }
    const Size extent = x.extent(x.rank() - spatial_rank + static_cast<int>(i));
    Size positions = count_positions(extent, 2 * padding[i], reach(kernel[i], dilation[i]), stride[i], ceil_mode);
    if (ceil_mode && (positions - 1) * stride[i] >= extent + padding[i]) positions -= 1;  // none starts past the input
    slides.push_back({{0, stride[i], dilation[i], -padding[i], 1, fill}, positions, kernel[i]});
  }
  return slides;
}

Expr pool(const Expr& x, const std::vector<Slide>& slides, Statistic statistic) {
  const Expr windows = slide(x, slides);
  const std::vector<int> taps = tap_dims(windows, static_cast<int>(slides.size()));
  return (statistic == Statistic::max ? first_extreme(statistic, windows, taps) : windows.reduce(statistic, taps))
      .squeeze(taps);
}

/// How many elements each window of an average counts: a number unless some window is cut short.
Expr divisor(const Call& c, const Expr& x, std::vector<Slide> slides) {
  if (c.has("divisor_override")) {
    if (c.integer("divisor_override") == 0) throw InputError("'divisor_override' must not be 0");
    return c.number("divisor_override");
  }
  Shape counted = x.shape();
  auto extent = counted.end() - std::ssize(slides);
  double taps = 1;
  bool all_whole = true;
  for (Slide& s : slides) {
    if (c.flag("count_include_pad")) *extent -= 2 * std::exchange(s.window.offset, 0);
    all_whole = all_whole && s.window.offset == 0 && (s.positions - 1) * s.window.stride + s.taps <= *extent;
    taps *= static_cast<double>(s.taps);
    ++extent;
  }
  return all_whole ? Expr(taps) : pool(x.full(counted, 1), slides, Statistic::sum);
}

std::vector<Parameter> pool_parameters(std::vector<Parameter> own) {
  own.insert(own.begin(), {input_tensor(),
                           {"kernel_size", Kind::integers},
                           {"stride", Kind::integers, None{}},
                           {"padding", Kind::integers, 0.0}});
  return own;
}

Operator max_pool(std::string_view name, int spatial_rank) {
  return {name, pool_parameters({{"dilation", Kind::integers, 1.0}, {"ceil_mode", Kind::flag, false}}),
          Result::float_input, [=](Call& c) {
            const Expr x = spatial_input(c, spatial_rank);
            return pool(x, pool_slides(c, x, spatial_rank, -std::numeric_limits<double>::infinity()), Statistic::max);
          }};
}

Operator avg_pool(std::string_view name, int spatial_rank) {
  return {name,
          pool_parameters({{"ceil_mode", Kind::flag, false},
                           {"count_include_pad", Kind::flag, true},
                           {"divisor_override", Kind::integer, None{}}}),
          Result::float_input, [=](Call& c) {
            const Expr x = spatial_input(c, spatial_rank);
            const std::vector<Slide> slides = pool_slides(c, x, spatial_rank, 0);
            const Expr sum = pool(x, slides, Statistic::sum);
            return sum / divisor(c, x, slides);
          }};
}

}  // namespace

std::vector<Operator> pool_operators() {
  return {max_pool("max_pool1d", 1), max_pool("max_pool2d", 2), max_pool("max_pool3d", 3),
          avg_pool("avg_pool1d", 1), avg_pool("avg_pool2d", 2), avg_pool("avg_pool3d", 3)};
}

}  // namespace fusechain::chain
