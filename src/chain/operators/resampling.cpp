// Images of another size: interpolation and adaptive pools.
#include <cmath>
#include <numeric>

#include "chain/operators/selection.hpp"
#include "chain/operators/sliding.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

/// A single item stands for all.
template <class List>
List for_each_dim(List list, int count, std::string_view name) {
  if (list.size() == 1) list = List(count, list[0]);
  if (std::ssize(list) != count)
    throw InputError(fmt::format("'{}' must be one number, or one for each of the {} spatial dimensions, got {}", name,
                                 count, list.size()));
  return list;
}

/// Positions cost less in 32 bits.
DType index_dtype(double largest) { return largest < 0x1p31 ? int32 : int64; }

Expr take(const Expr& x, int dim, const Expr& index) {
  return select_along(x, dim, index, IndexRange::trusted).gather(x);
}

Expr pool_adaptively(const Expr& x, const Shape& extents, Statistic statistic) {
  const int first = x.rank() - static_cast<int>(extents.size());
  ir::check_extents(extents);
  if (ir::element_count(extents) == 1) {
    const std::vector<int> dims = dim_range(first, x.rank());
    return statistic == Statistic::max ? first_extreme(statistic, x, dims)
                                       : x.reduce(statistic, dims) / x.count_as_number(dims);
  }
  Expr windows = x;
  Expr divisor = 1;
  Expr is_inside = 1;
  for (int i = 0, dim = first; i < std::ssize(extents); ++i, dim += 2) {
    const Size from = x.extent(first + i);
    const Size& to = extents[i];
    if (to == 0 || is_multiple(from, to)) {
      const std::int64_t taps = to == 0 ? Size(1) : from / to;
      windows = windows.window({.dim = dim, .stride = taps}, to, taps);
      divisor = divisor * static_cast<double>(taps);
      continue;
    }
    if (from.at_capacity() > ir::kMaxElements / to.at_capacity())
      throw InputError("the product of the two extents overflows 2^60");
    // Each window has the taps of the longest, and repeats its last.
    const std::int64_t taps = (to - std::gcd<std::int64_t, std::int64_t>(from, to) + from + to - 1) / to;
    const DType dtype = index_dtype(static_cast<double>((from + 1) * (to + 1)));
    const auto scaled = [&](const Expr& at, const Size& rounding) {
      return map(Function::whole_div, {at * x.number(from, dtype) + x.number(rounding, dtype), x.number(to, dtype)});
    };
    const Expr start = scaled(x.iota({to, 1}, dtype), 0);
    const Expr end = scaled(x.iota({to, 1}, dtype) + 1, to - 1);
    const Expr at = start + x.iota({taps}, dtype);
    windows = take(windows, dim, minimum(at, end - 1));
    const auto in_place = [&](const Expr& pair) {
      Shape shape = pair.shape();
      shape.resize(2 * (extents.size() - i), 1);
      return pair.reshape(shape);
    };
    is_inside = is_inside * in_place(at < end);
    divisor = divisor * in_place((end - start).as(f32));
  }
  const std::vector<int> taps = tap_dims(windows, static_cast<int>(extents.size()));
  if (statistic == Statistic::max) return first_extreme(statistic, windows, taps).squeeze(taps);
  return ((is_inside.constant() == 1 ? windows : select(is_inside, windows, 0.0)).reduce(statistic, taps) / divisor)
      .squeeze(taps);
}

Operator adaptive_pool(std::string_view name, int spatial_rank, Statistic statistic) {
  return {name, {input_tensor(), {"output_size", Kind::sizes}}, Result::float_input, [=](Call& c) {
            return pool_adaptively(spatial_input(c, spatial_rank),
                                   for_each_dim(c.extents("output_size"), spatial_rank, "output_size"), statistic);
          }};
}

/// How one dimension changes.
struct Resize {
  int dim;
  Size to;
  std::optional<double> factor;  ///< if that, and not the two extents, gives the distance between samples

  [[nodiscard]] double spacing(const Expr& x) const {
    return factor ? 1 / *factor : static_cast<double>(x.extent(dim)) / static_cast<double>(to);
  }
};

Expr nearest(const Expr& x, const Resize& resize, double shift) {
  const Size from = x.extent(resize.dim);
  const auto [times, left] = ir::divide(resize.to, from);
  if (left == 0 && !times.varies() && resize.factor.value_or(times) == static_cast<double>(times)) {
    Shape shape = x.shape();
    shape.insert(shape.begin() + resize.dim + 1, times);
    const Expr repeated = x.unsqueeze(resize.dim + 1).broadcast_to(shape);
    shape = x.shape();
    shape[resize.dim] = resize.to;
    return repeated.reshape(shape);
  }
  // PyTorch finds the position in float32.
  const DType dtype = index_dtype(static_cast<double>(std::max(from, resize.to)));
  const Expr at = (x.iota({resize.to}, dtype).as(f32) + shift) * ir::round_to(f32, resize.spacing(x));
  return take(x, resize.dim, minimum(at.as(dtype), x.number(from - 1, dtype)));
}

Expr linear(const Expr& x, const Resize& resize, bool aligns_corners) {
  const Size from = x.extent(resize.dim);
  const DType dtype = index_dtype(static_cast<double>(std::max(from, resize.to)));
  const Expr position = x.iota({resize.to}, dtype).as(f32);
  const Expr at = aligns_corners
                      ? position * (static_cast<double>(from - 1) / std::max(static_cast<double>(resize.to - 1), 1.0))
                      : maximum((position + 0.5) * resize.spacing(x) - 0.5, 0.0);
  const Expr last = x.number(from - 1, dtype);
  const Expr below = minimum(at.as(dtype), last);
  Shape along(x.rank() - resize.dim, 1);
  along[0] = resize.to;
  const Expr weight = (at - below.as(f32)).reshape(along);
  return take(x, resize.dim, below) * (1 - weight) + take(x, resize.dim, minimum(below + 1, last)) * weight;
}

std::vector<Resize> resizes_of(const Call& c, const Expr& x) {
  const int count = x.rank() - 2;
  if (c.has("size") == c.has("scale_factor")) throw InputError("needs 'size' or 'scale_factor', but not both");
  std::vector<Resize> resizes;
  for (int i = 0; i < count; ++i) {
    Resize& resize = resizes.emplace_back(Resize{i + 2, 0, std::nullopt});
    if (c.has("size")) {
      resize.to = for_each_dim(c.extents("size"), count, "size")[i];
    } else {
      const double factor = for_each_dim(c.numbers("scale_factor"), count, "scale_factor")[i];
      if (!std::isfinite(factor) || factor <= 0 ||
          factor * static_cast<double>(x.extent(i + 2).at_capacity()) >= ir::kMaxElements)
        throw InputError(
            fmt::format("'scale_factor' must be positive, and give at most 2^60 elements, got {}", factor));
      resize.to = std::fmod(factor, 1) == 0
                      ? x.extent(i + 2) * std::llround(factor)
                      : Size(static_cast<std::int64_t>(static_cast<double>(x.extent(i + 2)) * factor));
      if (!c.flag("recompute_scale_factor")) resize.factor = factor;
    }
    if (resize.to < 1)
      throw InputError(fmt::format("every spatial extent of the result must be positive, got {}", resize.to));
  }
  return resizes;
}

Expr interpolate(Call& c) {
  const int spatial_rank = c.input().rank() - 2;
  const std::string_view mode = c.word("mode");
  const int wanted = mode == "linear" ? 1 : mode == "bilinear" ? 2 : mode == "trilinear" ? 3 : 0;
  if (spatial_rank < 1 || spatial_rank > 3 || (wanted != 0 && wanted != spatial_rank)) {
    throw InputError(fmt::format("the mode \"{}\" needs {} dimensions, got the shape {}", mode,
                                 wanted == 0 ? "3, 4 or 5" : std::to_string(wanted + 2),
                                 format_list(c.input().shape())));
  }
  if (c.has("align_corners") && wanted == 0) throw InputError("only the linear modes take 'align_corners'");
  if (!mode.starts_with("nearest") && (c.dtype() == boolean || is_integer(c.dtype())))
    throw InputError(
        fmt::format("the mode \"{}\" needs f32, f16 or bf16, got {}", mode, fusechain::to_string(c.dtype())));
  Expr x = spatial_input(c, spatial_rank);
  const std::vector<Resize> resizes = resizes_of(c, x);
  if (mode == "area") {
    Shape extents;
    for (const Resize& resize : resizes) extents.push_back(resize.to);
    return pool_adaptively(x, extents, Statistic::sum);
  }
  for (const Resize& resize : std::vector(resizes.rbegin(), resizes.rend())) {
    // A factor such as 1.1 may keep the extent, and still move the nearest samples.
    if (resize.to == x.extent(resize.dim) && (wanted != 0 || resize.factor.value_or(1) == 1)) continue;
    x = wanted != 0 ? linear(x, resize, c.has("align_corners") && c.flag("align_corners"))
                    : nearest(x, resize, mode == "nearest" ? 0 : 0.5);
  }
  return x;
}

}  // namespace

std::vector<Operator> resampling_operators() {
  return {
      adaptive_pool("adaptive_avg_pool1d", 1, Statistic::sum),
      adaptive_pool("adaptive_avg_pool2d", 2, Statistic::sum),
      adaptive_pool("adaptive_avg_pool3d", 3, Statistic::sum),
      adaptive_pool("adaptive_max_pool1d", 1, Statistic::max),
      adaptive_pool("adaptive_max_pool2d", 2, Statistic::max),
      adaptive_pool("adaptive_max_pool3d", 3, Statistic::max),
      {"interpolate",
       {input_tensor(),
        {"size", Kind::sizes, None{}},
        {"scale_factor", Kind::numbers, None{}},
        {"mode",
         Kind::word,
         std::string("nearest"),
         {"nearest", "nearest-exact", "linear", "bilinear", "trilinear", "area"}},
        {"align_corners", Kind::flag, None{}},
        {"recompute_scale_factor", Kind::flag, false}},
       Result::like_input,
       interpolate},
  };
}

}  // namespace fusechain::chain
