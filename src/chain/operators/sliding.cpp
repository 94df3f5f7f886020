#include "chain/operators/sliding.hpp"

#include <fmt/core.h>

#include "ir/extents.hpp"

namespace fusechain::chain {

Expr spatial_input(const Call& c, int spatial_rank) {
  const Expr x = c.input();
  if (x.rank() != spatial_rank + 1 && x.rank() != spatial_rank + 2) {
    throw InputError(fmt::format("the input must have {} dimensions, or {} without a batch, got the shape {}",
                                 spatial_rank + 2, spatial_rank + 1, ir::format_list(x.shape())));
  }
  if (x.count(dim_range(x.rank() - spatial_rank, x.rank())) == 0) {
    throw InputError(fmt::format("no spatial extent may be 0, got the shape {}", ir::format_list(x.shape())));
  }
  return x;
}

std::int64_t reach(std::int64_t taps, std::int64_t dilation) {
  if (taps - 1 > ir::kMaxElements / dilation) {
    throw InputError(fmt::format("{} elements spaced {} apart overflow 2^60", taps, dilation));
  }
  return (taps - 1) * dilation;
}

Size count_positions(const Size& extent, std::int64_t padding, std::int64_t reach, std::int64_t stride, bool overhang) {
  const Size room = extent + padding - reach - 1 + (overhang ? stride - 1 : 0);
  if (room < 0) {
    throw InputError(
        fmt::format("the kernel spans {} elements, but the padded input has only {}", reach + 1, extent + padding));
  }
  return room / stride + 1;
}

Expr slide(Expr x, const std::vector<Slide>& slides) {
  int dim = x.rank() - static_cast<int>(slides.size());
  for (Slide next : slides) {
    next.window.dim = dim;
    x = x.window(next.window, next.positions, next.taps);
    dim += 2;
  }
  return x;
}

std::vector<int> tap_dims(const Expr& windows, int spatial_rank) {
  std::vector<int> dims;
  for (int dim = windows.rank() - 2 * spatial_rank + 1; dim < windows.rank(); dim += 2) dims.push_back(dim);
  return dims;
}

}  // namespace fusechain::chain
