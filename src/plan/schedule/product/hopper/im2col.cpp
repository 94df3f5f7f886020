#include "plan/schedule/product/hopper/hopper.hpp"

#include <limits>

#include <fmt/core.h>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {
namespace {

// The limits of a tensor map of rank 5.
constexpr std::int64_t kCornerRange = 16;
constexpr std::int64_t kLongestReach = 31;
constexpr std::int64_t kLongestStride = 8;
constexpr const char* kBeyondLimits =
    "TMA takes strides up to 8, and windows that reach at most 16 pixels to either side";
constexpr const char* kMisaligned = "not every pixel starts at a multiple of 16 bytes";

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
                       .stride = rows.empty() ? Size(1) : sweep.position.stride(rows[0]),
                       .dilation = taps.empty() ? Size(1) : sweep.position.stride(taps[0])};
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

std::optional<Im2col> find_im2col(ProductSearch& search) {
  const Kernel& kernel = search.kernel;
  const Product& product = kernel.product.value();
  const ProductSchedule sides = sides_of(kernel, product.a);
  const std::optional<Windows> windows = find_windows(search, sides);
  if (!windows) return std::nullopt;
  const auto refuse = [&](const std::string& reason) {
    return !slides(kernel, *windows) ? std::nullopt : search.refuse(Key::im2col, reason);
  };
  const Access& origin = windows->origin;
  const std::int64_t unit = kVectorBytes / product.element_bytes();
  const std::int64_t line = kLineBytes / product.element_bytes();
  if (!sides.batch.empty() || !product.b.bounds.empty()) return refuse("the convolution has groups, or is transposed");
  if (windows->channels % line != 0)
    return refuse(fmt::format("the channels, {}, are not a multiple of {}", windows->channels, line));
  if (windows->channel_stride != 1) return refuse("the image is not channels-last");
  if (!origin.array.aligned || !origin.bounds.empty() || !is_multiple(origin.offset.offset(), unit))
    return refuse(kMisaligned);
  if (kernel.capacity_of(sides.a.rows) > std::numeric_limits<int>::max() / 4) return refuse(kBeyondLimits);

  Im2col im2col = {.offset = origin.offset.offset(),
                   .channels = windows->channels,
                   .slides = {},
                   .rows = row_axes(kernel, *windows),
                   .depth = windows->tap_axes};
  im2col.depth.insert(im2col.depth.begin(), *windows->channel_axis);
  if (windows->sweeps.size() > im2col.slides.size()) return refuse(kBeyondLimits);
  // Only the number of images may vary, and they take the last place.
  std::vector<Sweep> sweeps = windows->sweeps;
  const Sweep unused = {.position = {}, .extent = 1, .stride = unit};
  sweeps.insert(sweeps.end() - (sweeps.back().extent.varies() ? 1 : 0), im2col.slides.size() - sweeps.size(), unused);
  for (std::size_t s = 0; s < sweeps.size(); ++s) {
    const std::optional<Slide> slide = slide_of(kernel, sweeps[s], product.depth);
    if (!slide) return refuse("a pool is fused with it");
    if ((slide->extent.varies() || slide->outputs.varies()) && (s + 1 < sweeps.size() || !is_plain(*slide)))
      return refuse("the size of its images varies");
    if (slide->pitch.at_capacity() <= 0 || !is_multiple(slide->pitch, unit)) return refuse(kMisaligned);
    if (!is_within_limits(*slide)) return refuse(kBeyondLimits);
    im2col.slides[s] = *slide;
  }
  return is_plain(im2col.slides.back()) ? std::optional(im2col) : refuse(kBeyondLimits);
}

}  // namespace fusechain::plan
