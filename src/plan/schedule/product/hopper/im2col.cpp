#include "plan/schedule/product/hopper/hopper.hpp"

#include <limits>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {
namespace {

// The limits of a tensor map of rank 5.
constexpr std::int64_t kCornerRange = 16;
constexpr std::int64_t kLongestReach = 31;
constexpr std::int64_t kLongestStride = 8;

/// None if a pool has split the sweep's positions, or if it runs backwards.
std::optional<Slide> slide_of(const Kernel& kernel, const Sweep& sweep, AxisSet depth) {
  const std::vector<int> rows = members(sweep.position.varies() & ~depth);
  const std::vector<int> taps = members(sweep.position.varies() & depth);
  if (rows.size() > 1 || taps.size() > 1) return std::nullopt;
  const Slide slide = {.extent = sweep.extent,
                       .pitch = sweep.stride,
                       .outputs = kernel.extent_of(rows),
                       .taps = kernel.extent_of(taps),
                       .start = sweep.position.offset(),
                       .stride = rows.empty() ? 1 : sweep.position.stride(rows[0]),
                       .dilation = taps.empty() ? 1 : sweep.position.stride(taps[0])};
  return slide.stride > 0 && slide.dilation > 0 ? std::optional(slide) : std::nullopt;
}

bool is_within_limits(const Slide& slide) {
  const auto is_corner = [](std::int64_t distance) { return distance >= -kCornerRange && distance < kCornerRange; };
  return is_corner(slide.start) && is_corner(upper_corner(slide)) && slide.stride <= kLongestStride &&
         (slide.taps - 1) * slide.dilation <= kLongestReach;
}

/// The last dimension of a tensor map counts images, and has no windows.
bool is_plain(const Slide& slide) {
  return slide.taps == 1 && slide.start == 0 && slide.stride == 1 && slide.outputs == slide.extent;
}

}  // namespace

std::int64_t upper_corner(const Slide& slide) {
  return slide.start + (slide.outputs - 1) * slide.stride - (slide.extent - 1);
}

std::optional<Im2col> find_im2col(const Kernel& kernel) {
  const Product& product = kernel.product.value();
  const ProductSchedule sides = sides_of(kernel, product.a);
  const std::optional<Windows> windows = find_windows(kernel, sides);
  if (!windows || !windows->channel_axis || !sides.batch.empty() || !product.b.bounds.empty()) return std::nullopt;
  const Access& origin = windows->origin;
  const std::int64_t unit = kVectorBytes / product.element_bytes();
  const bool has_lines = windows->channel_stride == 1 && windows->channels * product.element_bytes() % kLineBytes == 0;
  if (!has_lines || !origin.array.aligned || !origin.bounds.empty() || origin.offset.offset() % unit != 0 ||
      kernel.extent_of(sides.a.rows) > std::numeric_limits<int>::max() / 4) {
    return std::nullopt;
  }

  Im2col im2col = {.offset = origin.offset.offset(),
                   .channels = windows->channels,
                   .slides = {},
                   .rows = row_axes(kernel, *windows),
                   .depth = windows->tap_axes};
  im2col.depth.insert(im2col.depth.begin(), *windows->channel_axis);
  if (windows->sweeps.size() > im2col.slides.size()) return std::nullopt;
  for (std::size_t s = 0; s < im2col.slides.size(); ++s) {
    const Sweep unused = {.position = {}, .extent = 1, .stride = unit};
    const std::optional<Slide> slide =
        slide_of(kernel, s < windows->sweeps.size() ? windows->sweeps[s] : unused, product.depth);
    if (!slide || !is_within_limits(*slide) || slide->pitch <= 0 || slide->pitch % unit != 0) return std::nullopt;
    im2col.slides[s] = *slide;
  }
  return is_plain(im2col.slides.back()) ? std::optional(im2col) : std::nullopt;
}

}  // namespace fusechain::plan
