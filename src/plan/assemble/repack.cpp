#include "plan/assemble/assemble.hpp"

#include <algorithm>
#include <utility>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {
namespace {

/// Adds the stores of a value to each plane of a copy, at a position along K.
using Copier = std::function<void(ValueId value, const Affine& k, const Bounds& bounds)>;

/// `access` with `replacement` for the coordinate along `axis`.
void substitute(Access& access, int axis, const Affine& replacement) {
  access.offset = access.offset.with(axis, replacement);
  for (Bound& bound : access.bounds) bound.position = bound.position.with(axis, replacement);
}

/// K in the order of templates/fusechain/sources/product/patch/multiplier.cuh. What a step holds past its last
/// instruction stays unwritten.
void copy_for_patches(const Kernel& product, const Patch& patch, Access weights, Kernel& kernel, const Copier& store) {
  const Windows& windows = patch.windows;
  const int element_bytes = product.product.value().element_bytes();
  const std::int64_t cell = kCellBytes / element_bytes;
  const std::int64_t line = kLineBytes / element_bytes;
  const std::int64_t chunk_channels = patch.cells * cell;
  const auto add_axis = [&](std::int64_t extent) {
    kernel.axes.emplace_back(extent);
    return extent > 1 ? Affine::of_axis(static_cast<int>(kernel.axes.size()) - 1) : Affine();
  };
  const Affine in_chunk = add_axis(chunk_channels);
  const Affine chunk = add_axis(chunk_count(product, patch));
  const Affine channel = chunk * chunk_channels + in_chunk;
  if (windows.channel_axis) substitute(weights, *windows.channel_axis, channel);
  weights.bounds.push_back({channel, windows.channels});
  std::vector<Affine> taps;
  for (std::size_t t = 0; t < windows.tap_axes.size(); ++t) {
    const auto fewer = [&](const Phase& a, const Phase& b) { return a.tap_counts[t] < b.tap_counts[t]; };
    taps.push_back(add_axis(std::ranges::max_element(windows.phases, fewer)->tap_counts[t]));
  }

  Affine start = chunk * (step_count(patch) * line) + in_chunk;
  for (const Phase& phase : windows.phases) {
    if (phase.taps() == 0) continue;
    Access from = weights;
    for (std::size_t p = 0; p < windows.phase_axes.size(); ++p) {
      substitute(from, windows.phase_axes[p], Affine(phase.coordinates[p]));
    }
    Affine k = start;
    Bounds is_tap;
    std::int64_t unit = chunk_channels;
    for (std::size_t t = 0; t < taps.size(); unit *= phase.tap_counts[t++]) {
      substitute(from, windows.tap_axes[t], taps[t] + Affine(phase.first_taps[t]));
      require(is_tap, {taps[t], phase.tap_counts[t]}, kernel.axes);
      k += taps[t] * unit;
    }
    for (const Bound& bound : std::exchange(from.bounds, {})) require(from.bounds, bound, kernel.axes);
    store(kernel.add(Load{from}), k, is_tap);
    if (phase.taps() * patch.cells % 2 == 1) {
      // The second half of the last instruction.
      Bounds is_first_cell;
      require(is_first_cell, {in_chunk, cell}, kernel.axes);
      store(kernel.add(Literal{0}), start + Affine(unit), is_first_cell);
    }
    start += Affine(step_count(patch, phase) * line);
  }
}

}  // namespace

std::int64_t repacked_pitch(const ProductSchedule& product) {
  return round_up(product.depth_extent.at_capacity(), kLineBytes / size_of(product.b.access.array.dtype));
}

Size repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor) {
  return repacked_pitch(product) * kernel.extent_of(factor.rows) * factor.planes * kernel.extent_of(product.batch);
}

Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, const Array& copy) {
  const Size plane = repacked_pitch(product) * kernel.extent_of(factor.rows);
  const Access rows = {copy,
                       flattened(factor.rows, kernel.axes, repacked_pitch(product)) +
                           flattened(product.batch, kernel.axes, plane * factor.planes),
                       {}};
  const Affine k = product.patch() ? Affine() : flattened(product.depth, kernel.axes);
  Kernel result = kernel_over(kernel, (rows.offset + k).varies());
  const Copier store = [&](ValueId value, const Affine& along_k, const Bounds& bounds) {
    for (int part = 0; part < factor.planes; ++part) {
      const Access to = {copy, rows.offset + along_k + Affine(part * plane), bounds};
      result.stores.push_back({to, factor.planes == 1 ? value : result.add(SplitWord{part == 1}, {value})});
    }
  };
  if (product.patch()) {
    copy_for_patches(kernel, *product.patch(), factor.access, result, store);
  } else {
    store(result.add(Load{factor.access}), k, {});
  }
  factor.access = {copy, rows.offset + k, {}};
  return result;
}

}  // namespace fusechain::plan
