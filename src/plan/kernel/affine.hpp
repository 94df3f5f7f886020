// Positions as affine functions of a kernel's axes.
#pragma once

#include <bit>
#include <compare>
#include <cstdint>
#include <vector>

#include "ir/size.hpp"

namespace fusechain::plan {

using ir::Size;

/// The extents of a kernel's axes. An axis is its position here.
using Axes = std::vector<Size>;
/// Bit a stands for axis a.
using AxisSet = std::uint64_t;

inline constexpr AxisSet kAllAxes = ~AxisSet{0};
constexpr AxisSet only(int axis) { return AxisSet{1} << axis; }
constexpr bool has(AxisSet set, int axis) { return (set & only(axis)) != 0; }
std::vector<int> members(AxisSet set);
AxisSet set_of(const std::vector<int>& axes);
Size extent_over(const Axes& axes, AxisSet set);
/// The same at capacity, for estimates and tilings.
std::int64_t point_count(const Axes& axes, AxisSet set);

/// offset + the sum over axes of stride * coordinate.
class Affine {
 public:
  Affine() = default;
  explicit Affine(Size offset) : offset_(std::move(offset)) {}
  static Affine of_axis(int axis, const Size& stride = 1);

  [[nodiscard]] const Size& offset() const { return offset_; }
  [[nodiscard]] Size stride(int axis) const;
  [[nodiscard]] AxisSet varies() const;
  /// Its axes, from the smallest stride to the largest.
  [[nodiscard]] std::vector<int> axes_by_stride() const;
  [[nodiscard]] Size lowest(const Axes& axes) const;
  [[nodiscard]] Size highest(const Axes& axes) const;
  /// The largest divisor of `limit` that divides all its values.
  [[nodiscard]] std::int64_t alignment(std::int64_t limit) const;
  void collect_variables(std::set<ir::Variable>& variables) const;

  /// With `replacement` for the coordinate along `axis`.
  [[nodiscard]] Affine with(int axis, const Affine& replacement) const;
  /// With the coordinates along `dropped` at zero.
  [[nodiscard]] Affine without(AxisSet dropped) const;

  Affine& operator+=(const Affine& other);
  friend Affine operator+(Affine a, const Affine& b) { return a += b; }
  friend Affine operator*(Affine a, const Size& factor);
  friend std::strong_ordering operator<=>(const Affine&, const Affine&) = default;  // NOLINT(*-use-nullptr)

 private:
  void trim();

  Size offset_;
  std::vector<Size> strides_;  // never ends in zero, so that equal functions compare equal
};

/// Holds where 0 <= position < extent.
struct Bound {
  Affine position;
  Size extent;

  friend std::strong_ordering operator<=>(const Bound&, const Bound&) = default;  // NOLINT(*-use-nullptr)
};

using Bounds = std::vector<Bound>;

/// Adds `bound` unless it is there already or holds everywhere.
void require(Bounds& bounds, const Bound& bound, const Axes& axes);
AxisSet varies(const Bounds& bounds);

/// The position in an array over `list` (fastest first) whose neighbours are `stride` apart.
Affine flattened(const std::vector<int>& list, const Axes& axes, Size stride = 1);

/// Consecutive axes of a list over which a function advances as over one axis.
struct Span {
  Size unit;  ///< the product of the extents before it in the list
  Size extent;
  Size stride;
};

/// `function` over `list` (fastest first) in the fewest spans.
std::vector<Span> spans(const Affine& function, const std::vector<int>& list, const Axes& axes);

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t floor_div(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t unit) { return ceil_div(a, unit) * unit; }
constexpr std::int64_t power_of_two_above(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}
constexpr std::int64_t power_of_two_below(std::int64_t n) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(n)));
}

}  // namespace fusechain::plan
