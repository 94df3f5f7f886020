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
constexpr std::int64_t kMostWindows = std::numeric_limits<int>::max() / 4;
constexpr const char* kBeyondLimits =
    "TMA takes strides up to 8, and windows that reach at most 16 pixels to either side";
constexpr const char* kMisaligned = "not every pixel starts at a multiple of 16 bytes";

/// None if a pool has split the sweep's positions, or if it runs backwards.
std::optional<Slide> slide_of(const Kernel& kernel, const Sweep& sweep, AxisSet tap_axes, AxisSet parts) {
  const std::vector<int> rows = in_order_of(sweep.position, sweep.position.varies() & ~tap_axes);
  const std::vector<int> taps = members(sweep.position.varies() & tap_axes);
  if (std::popcount(set_of(rows) & ~parts) > 1 || spans(sweep.position, rows, kernel.axes).size() > 1 ||
      taps.size() > 1)
    return std::nullopt;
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

/// The windows of a sum over pixels, whose channels and taps are its rows. The parts of its K are its batch.
std::optional<Windows> find_summed_windows(const Kernel& kernel, const ProductSchedule& sides) {
  const Product& product = kernel.product.value();
  Windows windows;
  windows.origin = {product.a.array, product.a.offset, product.a.bounds};
  for (const Sweep& sweep : product.sweeps) {
    const AxisSet axes = sweep.position.varies();
    if (axes == 0) continue;
    if (!sides.a.rows.empty() && sweep.position == Affine::of_axis(sides.a.rows[0]) && !sweep.extent.varies()) {
      windows.channel_axis = sides.a.rows[0];
      windows.channels = kernel.axes[sides.a.rows[0]];
      windows.channel_stride = sweep.stride.at_capacity();
    } else if ((axes & ~set_of(sides.a.rows)) != 0) {
      windows.sweeps.push_back(sweep);
      std::erase(windows.origin.bounds, Bound{sweep.position, sweep.extent});
    }
    windows.origin.offset += sweep.position * -sweep.stride;
  }
  std::ranges::stable_sort(windows.sweeps, {}, [](const Sweep& sweep) { return sweep.stride.at_capacity(); });
  std::vector<int> pixels;
  for (const Sweep& sweep : windows.sweeps) {
    for (const int axis : in_order_of(sweep.position, sweep.position.varies()))
      (has(set_of(sides.a.rows), axis) ? windows.tap_axes : pixels).push_back(axis);
  }
  std::vector<int> in_order = sides.depth;
  in_order.insert(in_order.end(), sides.batch.begin(), sides.batch.end());
  const bool is_regular =
      windows.channel_axis && windows.tap_axes.size() + 1 == sides.a.rows.size() && pixels == in_order;
  return is_regular && !pixels.empty() && product.element_bytes() == 2 ? std::optional(windows) : std::nullopt;
}

/// Fills in the rest of `im2col`, or says why TMA cannot follow the windows.
std::optional<std::string> place_slides(const Kernel& kernel, const Windows& windows, AxisSet parts, Im2col& im2col) {
  const Product& product = kernel.product.value();
  const Access& origin = windows.origin;
  const std::int64_t unit = kVectorBytes / product.element_bytes();
  const std::int64_t line = kLineBytes / product.element_bytes();
  if (windows.channels % line != 0)
    return fmt::format("the channels, {}, are not a multiple of {}", windows.channels, line);
  if (windows.channel_stride != 1) return "the image is not channels-last";
  if (!origin.array.aligned || !origin.bounds.empty() || !is_multiple(origin.offset.offset(), unit)) return kMisaligned;
  const AxisSet pixels = set_of(im2col.is_summed ? im2col.depth : im2col.rows) | parts;
  if (point_count(kernel.axes, pixels) > kMostWindows || windows.sweeps.size() > im2col.slides.size())
    return kBeyondLimits;
  im2col.offset = origin.offset.offset();
  im2col.channels = windows.channels;

  // Only the number of images may vary, and they take the last place.
  std::vector<Sweep> sweeps = windows.sweeps;
  const Sweep unused = {.position = {}, .extent = 1, .stride = unit};
  sweeps.insert(sweeps.end() - (sweeps.back().extent.varies() ? 1 : 0), im2col.slides.size() - sweeps.size(), unused);
  for (std::size_t s = 0; s < sweeps.size(); ++s) {
    const std::optional<Slide> slide = slide_of(kernel, sweeps[s], set_of(windows.tap_axes), parts);
    if (!slide) return "a pool is fused with it";
    if ((slide->extent.varies() || slide->outputs.varies()) && (s + 1 < sweeps.size() || !is_plain(*slide)))
      return "the size of its images varies";
    if (slide->pitch.at_capacity() <= 0 || !is_multiple(slide->pitch, unit)) return kMisaligned;
    if (!is_within_limits(*slide)) return kBeyondLimits;
    im2col.slides[s] = *slide;
  }
  return is_plain(im2col.slides.back()) ? std::nullopt : std::optional(kBeyondLimits);
}

}  // namespace

std::int64_t upper_corner(const Slide& slide) {
  return slide.start + (slide.outputs - 1) * slide.stride - (slide.extent - 1);
}

std::optional<Im2col> find_im2col(ProductSearch& search) {
  const Kernel& kernel = search.kernel;
  const ProductSchedule sides = sides_of(kernel, kernel.product.value().a);
  const std::optional<Windows> windows = find_windows(search, sides);
  if (!windows) return std::nullopt;
  Im2col im2col = {.rows = row_axes(kernel, *windows), .depth = windows->tap_axes};
  const std::optional<std::string> obstacle = !sides.batch.empty() || !kernel.product.value().b.bounds.empty()
                                                  ? "the convolution has groups, or is transposed"
                                                  : place_slides(kernel, *windows, 0, im2col);
  if (obstacle) return slides(kernel, *windows) ? search.refuse(Key::im2col, *obstacle) : std::nullopt;
  im2col.depth.insert(im2col.depth.begin(), windows->channel_axis.value());
  return im2col;
}

std::optional<Im2col> find_summed_im2col(ProductSearch& search) {
  const Kernel& kernel = search.kernel;
  const ProductSchedule sides = sides_of(kernel, kernel.product.value().a);
  const std::optional<Windows> windows = find_summed_windows(kernel, sides);
  if (!windows || (!sides.batch.empty() && sides.depth_extent.varies())) return std::nullopt;
  Im2col im2col = {.rows = sides.a.rows, .depth = sides.depth, .is_summed = true};
  const std::optional<std::string> obstacle = place_slides(kernel, *windows, set_of(sides.batch), im2col);
  return obstacle ? search.refuse(Key::im2col, *obstacle) : std::optional(im2col);
}

}  // namespace fusechain::plan
