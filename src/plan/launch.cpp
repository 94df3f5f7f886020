#include "plan/launch.hpp"

#include <algorithm>
#include <set>
#include <utility>

#include "plan/arithmetic.hpp"
#include "plan/dimensions.hpp"
#include "plan/planner.hpp"

namespace fusechain::plan {
namespace {

constexpr int kLineBytes = 128;

std::int64_t repacked_pitch(const Kernel& kernel, const ProductSchedule& product) {
  return round_up(kernel.extent_of(product.depth), kLineBytes / size_of(product.a.access.array.dtype));
}

Affine flattened(const Kernel& kernel, const std::vector<int>& axes, std::int64_t stride) {
  Affine position;
  for (const int axis : axes) position += Affine::of_axis(axis, std::exchange(stride, stride * kernel.axes[axis]));
  return position;
}

TensorMapArgument tensor_map(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor,
                             int planes) {
  const Access& access = factor.access;
  const int size = size_of(access.array.dtype);
  TensorMapArgument map;
  map.buffer = access.array.buffer;
  map.byte_offset = access.offset.offset() * size;
  map.round_to_tf32 = size == 4 && kernel.product.value().mode == MatmulMode::tf32;
  const std::vector<int>& line = factor.k_major ? product.depth : factor.rows;
  const std::vector<int>& lines = factor.k_major ? factor.rows : product.depth;
  map.extents = {static_cast<std::uint64_t>(kernel.extent_of(line)),
                 static_cast<std::uint64_t>(kernel.extent_of(lines)),
                 static_cast<std::uint64_t>(kernel.extent_of(product.batch) * planes)};
  // A dimension without axes still needs a valid stride, and planes lie as if dense.
  const std::int64_t line_stride = lines.empty() ? repacked_pitch(kernel, product) : access.offset.stride(lines[0]);
  const std::int64_t batch_stride =
      product.batch.empty() ? line_stride * kernel.extent_of(lines) : access.offset.stride(product.batch[0]) / planes;
  map.byte_strides = {static_cast<std::uint64_t>(line_stride * size), static_cast<std::uint64_t>(batch_stride * size)};
  map.box = {static_cast<std::uint32_t>(kLineBytes / size), static_cast<std::uint32_t>(factor.box_rows), 1};
  return map;
}

std::vector<Argument> arguments_of(const ScheduledKernel& scheduled) {
  const Kernel& kernel = scheduled.kernel;
  std::vector<Argument> arguments;
  if (const std::optional<ProductSchedule>& product = scheduled.schedule.product; product && product->hopper) {
    arguments.emplace_back(tensor_map(kernel, *product, product->a, 1));
    arguments.emplace_back(
        tensor_map(kernel, *product, product->b, has_split_planes(kernel, scheduled.schedule) ? 2 : 1));
  } else if (product) {
    arguments.emplace_back(PointerArgument{product->a.access.array.buffer});
    arguments.emplace_back(PointerArgument{product->b.access.array.buffer});
  }
  std::set<BufferId> passed;
  const auto pass = [&](BufferId buffer) {
    if (passed.insert(buffer).second) arguments.emplace_back(PointerArgument{buffer});
  };
  for (const Access* access : kernel.accesses()) pass(access->array.buffer);
  for (const Reduction& reduction : kernel.reductions) {
    if (reduction.is_split) pass(reduction.partials.first.array.buffer);
  }
  if (scheduled.mail) pass(*scheduled.mail);
  for (const Value& value : kernel.values) {
    if (const auto* scalar = value.as<Scalar>()) arguments.emplace_back(ScalarArgument{scalar->slot});
  }
  return arguments;
}

}  // namespace

Launch make_launch(ScheduledKernel scheduled, LaunchInfo info) {
  const Kernel& kernel = scheduled.kernel;
  const Schedule& schedule = scheduled.schedule;
  info.family = kernel.product ? "contract" : kernel.reductions.empty() ? "pointwise" : "reduce";
  info.schedule = schedule.name;
  info.estimated_microseconds = schedule.microseconds;
  info.blocks = schedule.blocks;
  info.threads = schedule.threads;
  info.cluster_size = schedule.cluster_size;
  info.shared_bytes = schedule.shared_bytes;
  info.cooperative = scheduled.mail.has_value();
  for (const Access* access : kernel.accesses()) info.bytes_moved += kernel.bytes(*access);
  for (int r = 0; r < std::ssize(kernel.reductions); ++r) {
    info.residency.push_back(residency(kernel, schedule, r));
    if (kernel.reductions[r].is_split) info.bytes_moved += 4 * kernel.reductions[r].partials.first.array.elements;
  }
  if (kernel.product) {
    info.bytes_moved += kernel.bytes(kernel.product->a) + kernel.bytes(kernel.product->b);
    info.flops = 2 * point_count(kernel.axes, kernel.value_axes() | kernel.product->depth);
  }
  std::vector<Argument> arguments = arguments_of(scheduled);
  return {std::move(info), std::move(arguments), std::make_shared<const ScheduledKernel>(std::move(scheduled))};
}

bool has_split_planes(const Kernel& kernel, const Schedule& schedule) {
  return kernel.product && kernel.product->a.array.dtype == f32 && kernel.product->mode == MatmulMode::split &&
         schedule.product && schedule.product->hopper;
}

std::int64_t repacked_elements(const Kernel& kernel, const ProductSchedule& product, const FactorSchedule& factor,
                               int planes) {
  return repacked_pitch(kernel, product) * kernel.extent_of(factor.rows) * planes * kernel.extent_of(product.batch);
}

Kernel repack(const Kernel& kernel, const ProductSchedule& product, FactorSchedule& factor, int planes,
              const Array& copy) {
  const std::int64_t pitch = repacked_pitch(kernel, product);
  const std::int64_t plane = pitch * kernel.extent_of(factor.rows);
  const Affine offset = flattened(kernel, product.depth, 1) + flattened(kernel, factor.rows, pitch) +
                        flattened(kernel, product.batch, plane * planes);
  Kernel copier;
  copier.axes.assign(kernel.axes.size(), 1);
  for (const int axis : members(offset.varies())) copier.axes[axis] = kernel.axes[axis];
  const ValueId value = copier.add(Load{factor.access});
  for (int p = 0; p < planes; ++p) {
    copier.stores.push_back(
        {{copy, offset + Affine(p * plane), {}}, planes == 1 ? value : copier.add(SplitWord{p == 1}, {value})});
  }
  factor.access = {copy, offset, {}};
  return copier;
}

}  // namespace fusechain::plan
