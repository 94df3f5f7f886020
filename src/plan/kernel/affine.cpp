#include "plan/kernel/affine.hpp"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <numeric>

namespace fusechain::plan {

std::vector<int> members(AxisSet set) {
  std::vector<int> axes;
  for (; set != 0; set &= set - 1) axes.push_back(std::countr_zero(set));
  return axes;
}

AxisSet set_of(const std::vector<int>& axes) {
  AxisSet set = 0;
  for (const int axis : axes) set |= only(axis);
  return set;
}

std::int64_t point_count(const Axes& axes, AxisSet set) {
  std::int64_t count = 1;
  for (; set != 0; set &= set - 1) count *= axes[std::countr_zero(set)];
  return count;
}

Affine Affine::of_axis(int axis, std::int64_t stride) {
  Affine result;
  result.strides_.resize(axis + 1);
  result.strides_.back() = stride;
  result.trim();
  return result;
}

std::int64_t Affine::stride(int axis) const { return axis < std::ssize(strides_) ? strides_[axis] : 0; }

AxisSet Affine::varies() const {
  AxisSet set = 0;
  for (int axis = 0; axis < std::ssize(strides_); ++axis) set |= strides_[axis] != 0 ? only(axis) : 0;
  return set;
}

std::vector<int> Affine::axes_by_stride() const {
  std::vector<int> axes = members(varies());
  std::ranges::stable_sort(axes, [&](int a, int b) { return std::abs(stride(a)) < std::abs(stride(b)); });
  return axes;
}

std::int64_t Affine::lowest(const Axes& axes) const { return -(*this * -1).highest(axes); }

std::int64_t Affine::highest(const Axes& axes) const {
  std::int64_t value = offset_;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis) {
    value += std::max<std::int64_t>(strides_[axis], 0) * (axes[axis] - 1);
  }
  return value;
}

std::int64_t Affine::alignment(std::int64_t limit) const {
  for (const std::int64_t stride : strides_) limit = std::gcd(limit, stride);
  return std::gcd(limit, offset_);
}

Affine Affine::with(int axis, const Affine& replacement) const {
  return without(only(axis)) + replacement * stride(axis);
}

Affine Affine::without(AxisSet dropped) const {
  Affine rest = *this;
  for (const int axis : members(dropped & varies())) rest.strides_[axis] = 0;
  rest.trim();
  return rest;
}

Affine& Affine::operator+=(const Affine& other) {
  offset_ += other.offset_;
  strides_.resize(std::max(strides_.size(), other.strides_.size()));
  for (std::size_t axis = 0; axis < other.strides_.size(); ++axis) strides_[axis] += other.strides_[axis];
  trim();
  return *this;
}

Affine operator*(Affine a, std::int64_t factor) {
  a.offset_ *= factor;
  for (std::int64_t& stride : a.strides_) stride *= factor;
  a.trim();
  return a;
}

void Affine::trim() {
  while (!strides_.empty() && strides_.back() == 0) strides_.pop_back();
}

void require(Bounds& bounds, const Bound& bound, const Axes& axes) {
  const bool always = bound.position.lowest(axes) >= 0 && bound.position.highest(axes) < bound.extent;
  if (!always && std::ranges::find(bounds, bound) == bounds.end()) bounds.push_back(bound);
}

AxisSet varies(const Bounds& bounds) {
  AxisSet set = 0;
  for (const Bound& bound : bounds) set |= bound.position.varies();
  return set;
}

Affine flattened(const std::vector<int>& list, const Axes& axes, std::int64_t stride) {
  Affine position;
  for (const int axis : list) {
    position += Affine::of_axis(axis, stride);
    stride *= axes[axis];
  }
  return position;
}

std::vector<Span> spans(const Affine& function, const std::vector<int>& list, const Axes& axes) {
  std::vector<Span> result;
  std::int64_t unit = 1;
  for (const int axis : list) {
    if (!result.empty() && function.stride(axis) == result.back().stride * result.back().extent) {
      result.back().extent *= axes[axis];
    } else {
      result.push_back({unit, axes[axis], function.stride(axis)});
    }
    unit *= axes[axis];
  }
  return result;
}

}  // namespace fusechain::plan
