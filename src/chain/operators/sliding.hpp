// The geometry that pools and convolutions share.
#pragma once

#include <cstdint>
#include <vector>

#include "chain/call.hpp"
#include "chain/expr.hpp"

namespace fusechain::chain {

/// How a kernel moves along one spatial dimension. `window.dim` is set by `slide`.
struct Slide {
  ir::Window window;
  Size positions;
  std::int64_t taps;
};

/// The call's input, which must be [N, C, spatial...] or [C, spatial...], with no spatial extent of zero.
Expr spatial_input(const Call& c, int spatial_rank);
/// How far the last of `taps` lies from the first.
std::int64_t reach(std::int64_t taps, std::int64_t dilation);
/// The places of a kernel in an extent with `padding` added in all. With `overhang`, the last may stick out.
Size count_positions(const Size& extent, std::int64_t padding, std::int64_t reach, std::int64_t stride, bool overhang);
/// Turns the last dimensions of x, one for each slide, into pairs of position and tap.
Expr slide(Expr x, const std::vector<Slide>& slides);
/// The tap dimensions in a result of `slide`, ascending.
std::vector<int> tap_dims(const Expr& windows, int spatial_rank);

}  // namespace fusechain::chain
