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

Size extent_over(const Axes& axes, AxisSet set) {
  Size extent = 1;
  for (; set != 0; set &= set - 1) extent *= axes[std::countr_zero(set)];
  return extent;
}

std::int64_t point_count(const Axes& axes, AxisSet set) {
  std::int64_t count = 1;
  for (; set != 0; set &= set - 1) count *= axes[std::countr_zero(set)].at_capacity();
  return count;
}

Affine Affine::of_axis(int axis, const Size& stride) {
  Affine result;
  result.strides_.resize(axis + 1);
  result.strides_.back() = stride;
  result.trim();
  return result;
}

Size Affine::stride(int axis) const { return axis < std::ssize(strides_) ? strides_[axis] : Size(); }

AxisSet Affine::varies() const {
  AxisSet set = 0;
  for (int axis = 0; axis < std::ssize(strides_); ++axis) set |= strides_[axis] != 0 ? only(axis) : 0;
  return set;
}

std::vector<int> Affine::axes_by_stride() const {
  std::vector<int> axes = members(varies());
  std::ranges::stable_sort(axes, {}, [&](int axis) { return std::abs(strides_[axis].at_capacity()); });
  return axes;
}

Size Affine::lowest(const Axes& axes) const { return -(*this * -1).highest(axes); }

Size Affine::highest(const Axes& axes) const {
  Size value = offset_;
  for (std::size_t axis = 0; axis < strides_.size(); ++axis) {
    if (strides_[axis].at_capacity() > 0) value += strides_[axis] * (axes[axis] - 1);
  }
  return value;
}

std::int64_t Affine::alignment(std::int64_t limit) const {
  for (const Size& stride : strides_) limit = std::gcd(limit, stride.divisor());
  return std::gcd(limit, offset_.divisor());
}

void Affine::collect_variables(std::set<ir::Variable>& variables) const {
  offset_.collect_variables(variables);
  for (const Size& stride : strides_) stride.collect_variables(variables);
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

Affine operator*(Affine a, const Size& factor) {
  a.offset_ *= factor;
  for (Size& stride : a.strides_) stride *= factor;
  a.trim();
  return a;
}

void Affine::trim() {
  while (!strides_.empty() && strides_.back() == 0) strides_.pop_back();
}

void require(Bounds& bounds, const Bound& bound, const Axes& axes) {
  const bool always =
      bound.position.lowest(axes).least() >= 0 && is_always_below(bound.position.highest(axes), bound.extent);
  if (!always && std::ranges::find(bounds, bound) == bounds.end()) bounds.push_back(bound);
}

AxisSet varies(const Bounds& bounds) {
  AxisSet set = 0;
  for (const Bound& bound : bounds) set |= bound.position.varies();
  return set;
}

Affine flattened(const std::vector<int>& list, const Axes& axes, Size stride) {
  Affine position;
  for (const int axis : list) {
    position += Affine::of_axis(axis, stride);
    stride *= axes[axis];
  }
  return position;
}

std::vector<Span> spans(const Affine& function, const std::vector<int>& list, const Axes& axes) {
  std::vector<Span> result;
  Size unit = 1;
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
