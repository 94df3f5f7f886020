#include "plan/assemble/assemble.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "plan/schedule/attention/attention.hpp"
#include "plan/schedule/dimensions.hpp"
#include "plan/schedule/product/hopper/hopper.hpp"

namespace fusechain::plan {
namespace {

void describe_image(const Im2col& image, int size, TensorMapArgument& map) {
  map.byte_offset = image.offset * size;
  map.extents = {image.channels};
  for (const Slide& slide : image.slides) {
    map.extents.push_back(slide.extent);
    map.byte_strides.push_back(slide.pitch * size);
  }
  WindowStarts& windows = map.windows.emplace();
  for (std::size_t s = 0; s < windows.steps.size(); ++s) {
    windows.lower_corner[s] = static_cast<int>(image.slides[s].start);
    windows.upper_corner[s] = static_cast<int>(upper_corner(image.slides[s]));
    windows.steps[s] = static_cast<std::uint32_t>(image.slides[s].stride);
  }
}

void describe_matrix(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor,
                     TensorMapArgument& map) {
  const Access& access = factor.access;
  const int size = size_of(access.array.dtype);
  map.byte_offset = access.offset.offset() * size;
  const std::vector<int>& lines = factor.k_major ? factor.rows : product.depth;
  const Size rows = access.bounds.empty() ? kernel.extent_of(factor.rows) : access.bounds[0].extent;
  const Size& line_count = factor.k_major ? rows : product.depth_extent;
  map.extents = {factor.k_major ? product.depth_extent / factor.packed : rows, line_count,
                 kernel.extent_of(product.batch) * factor.planes};
  // A dimension without axes still needs a valid stride, and planes lie as if dense.
  const Size line_stride = lines.empty() ? Size(repacked_pitch(product)) : access.offset.stride(lines[0]);
  const Size batch_stride =
      product.batch.empty() ? line_stride * line_count : access.offset.stride(product.batch[0]) / factor.planes;
  map.byte_strides = {line_stride * size, batch_stride * size};
  map.box.push_back(1);
}

TensorMapArgument tensor_map(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor) {
  const int size = size_of(factor.access.array.dtype);
  TensorMapArgument map;
  map.buffer = factor.access.array.buffer;
  map.round_to_tf32 = kernel.product.value().is(MatmulMode::tf32);
  map.box = {static_cast<std::uint32_t>(kLineBytes / size), static_cast<std::uint32_t>(factor.boxes->rows)};
  if (factor.boxes->im2col) {
    describe_image(*factor.boxes->im2col, size, map);
  } else {
    describe_matrix(kernel, product, factor, map);
  }
  return map;
}

Argument attention_argument(const Kernel& kernel, const AttentionSchedule& schedule, Role operand) {
  const Access& access = kernel.attention.value().access(operand);
  if (schedule.loop == Key::portable) return PointerArgument{access.array.buffer};
  const MappedMatrices mapped = mapped_matrices(kernel, schedule, operand).value();
  const int size = size_of(access.array.dtype);
  TensorMapArgument map = {.buffer = access.array.buffer,
                           .byte_offset = access.offset.offset() * size,
                           .extents = {mapped.width},
                           .byte_strides = {},
                           .box = {static_cast<std::uint32_t>(kLineBytes / size)}};
  for (const MappedMatrices::Side& side : mapped.sides) {
    map.extents.push_back(side.span.extent);
    map.byte_strides.push_back(side.span.stride * size);
    map.box.push_back(side.box);
  }
  return map;
}

std::vector<Argument> arguments_of(const ScheduledKernel& scheduled) {
  const Kernel& kernel = scheduled.kernel;
  std::vector<Argument> arguments;
  if (const ProductSchedule* product = scheduled.schedule.product()) {
    for (const FactorSchedule* factor : {&product->a, &product->b}) {
      arguments.push_back(factor->boxes ? Argument(tensor_map(kernel, *product, *factor))
                                        : PointerArgument{factor->access.array.buffer});
    }
    for (const Access& sibling : kernel.product.value().siblings) {
      FactorSchedule factor = product->swapped ? product->a : product->b;
      factor.access = sibling;
      arguments.emplace_back(tensor_map(kernel, *product, factor));
    }
  }
  if (kernel.attention) {
    for (const Role operand : kernel.attention->roles())
      arguments.push_back(attention_argument(kernel, *scheduled.schedule.attention(), operand));
  }
  std::set<BufferId> passed;
  const auto pass = [&](BufferId buffer) {
    if (passed.insert(buffer).second) arguments.emplace_back(PointerArgument{buffer});
  };
  for (const Access* access : kernel.accesses()) {
    for (const Segment& piece : access->all_pieces()) pass(piece.array.buffer);
  }
  for (const Reduction& reduction : kernel.reductions) {
    if (reduction.is_split) pass(reduction.partials.first.array.buffer);
  }
  if (scheduled.mail) pass(*scheduled.mail);
  std::set<int> scalars;
  for (const Value* value : kernel.all_values()) {
    const auto* scalar = value->as<Scalar>();
    if (scalar != nullptr && scalars.insert(scalar->slot).second) arguments.emplace_back(ScalarArgument{scalar->slot});
  }
  for (const ir::Variable& variable : kernel.variables()) arguments.emplace_back(VariableArgument{variable.index});
  return arguments;
}

std::vector<TileRun> varying_tiles(const Kernel& kernel, const Schedule& schedule) {
  if (const auto& attention = kernel.attention) {
    const Size rows = kernel.extent_of(attention->row_axes);
    const Size heads = kernel.extent_of(attention->head_axes);
    if (!rows.varies() && !heads.varies()) return {};
    return {{.dims = {{rows, schedule.attention()->rows}, {heads, 1}}}};
  }
  if (std::ranges::none_of(schedule.dims, [&](const Dimension& dim) { return shrinks(kernel, dim); })) return {};
  std::vector<TileRun> runs(3);
  for (const Dimension& dim : schedule.dims) {
    const std::int64_t each = dim.tiling.block_extent();
    const Size covered = shrinks(kernel, dim) ? kernel.extent_of(dim.axes) : Size(dim.tiling.blocks * each);
    runs[static_cast<int>(dim.side)].dims.emplace_back(covered, each);
  }
  if (const ProductSchedule* product = schedule.product()) {
    runs[static_cast<int>(Side::row)].per_cluster = product->cluster_rows;
    runs[static_cast<int>(Side::column)].per_cluster = product->cluster_columns;
    runs[static_cast<int>(Side::column)].per_block = product->crew_columns();
  }
  return runs;
}

/// The multiplications of a product, less the taps that a patch loop skips.
std::int64_t term_count(const Kernel& kernel, const ProductSchedule& product) {
  const AxisSet axes = kernel.value_axes() | set_of(product.depth);
  if (!product.patch()) return point_count(kernel.axes, axes);
  const Windows& windows = product.patch()->windows;
  std::int64_t taps = 0;
  for (const Phase& phase : windows.phases) taps += phase.taps();
  return taps * point_count(kernel.axes, axes & ~set_of(windows.tap_axes) & ~set_of(windows.phase_axes));
}

}  // namespace

Launch make_launch(ScheduledKernel scheduled, LaunchInfo info) {
  const Kernel& kernel = scheduled.kernel;
  const Schedule& schedule = scheduled.schedule;
  info.family = kernel.attention            ? "attention"
                : kernel.product            ? "contract"
                : kernel.reductions.empty() ? "pointwise"
                                            : "reduce";
  info.schedule = to_string(schedule.name);
  info.estimated_microseconds = schedule.microseconds;
  info.blocks = schedule.blocks;
  info.threads = schedule.threads;
  info.cluster_size = schedule.cluster_size;
  info.shared_bytes = schedule.shared_bytes;
  info.cooperative = scheduled.mail.has_value();
  info.bytes_moved = kernel.accessed_bytes();
  for (int r = 0; r < std::ssize(kernel.reductions); ++r) {
    info.residency.emplace_back(to_string(residency(kernel, schedule, r)));
    if (kernel.reductions[r].is_split)
      info.bytes_moved +=
          size_of(kernel.reductions[r].type) * kernel.reductions[r].partials.first.array.elements.at_capacity();
  }
  for (const Access* factor : kernel.factors()) info.bytes_moved += kernel.bytes(*factor);
  if (kernel.product) info.flops = 2 * term_count(kernel, *schedule.product()) * schedule.product()->siblings();
  if (const auto& attention = kernel.attention) {
    const std::int64_t scores = point_count(kernel.axes, set_of(attention->head_axes) | set_of(attention->row_axes) |
                                                             set_of(attention->key_axes)) /
                                attention->parts;
    info.flops = 2 * scores *
                 (kernel.capacity_of(attention->depth_axes) +
                  kernel.capacity_of(attention->column_axes) * attention->products_over_columns());
  }
  std::vector<Argument> arguments = arguments_of(scheduled);
  std::vector<TileRun> tiles = varying_tiles(kernel, schedule);
  return {std::move(info), std::move(arguments), std::make_shared<const ScheduledKernel>(std::move(scheduled)), nullptr,
          std::move(tiles)};
}

}  // namespace fusechain::plan
