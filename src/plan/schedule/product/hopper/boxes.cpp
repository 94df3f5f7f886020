// The boxes in which TMA fetches an operand whose last tile reaches past its end.
#include <algorithm>
#include <numeric>

#include "plan/schedule/product/hopper/hopper.hpp"

namespace fusechain::plan {
namespace {

/// A box starts where the swizzle of shared memory does.
constexpr int kSwizzledRows = 8;
/// Smaller ones have not been measured.
constexpr int kLeastBoxRows = 16;

/// By which the last of such runs passes the end, over all values of the extent.
std::int64_t most_rows_past(const Size& extent, int run) {
  return std::min(round_up(extent.at_capacity(), run) - extent.least(), run - std::gcd(extent.divisor(), run));
}

}  // namespace

void shrink_boxes(const Kernel& kernel, Schedule& schedule, const Target& target) {
  ProductSchedule& product = *schedule.product();
  for (const auto& [factor, side] : {std::pair(&product.a, Side::row), {&product.b, Side::column}}) {
    const FetchedRows rows = fetched_rows(kernel, schedule, side, target);
    const auto cost = [&](int box) {
      const int count = rows.own / box;
      // Boxes past the end fetch from row 0, and so miss rows only if the operand is shorter than a box.
      const std::int64_t missing = most_rows_past(rows.extent, box) * (rows.extent.least() < box ? count : 1);
      return timings_of(target).hopper.box_overhead * count + rows.missing_cost * static_cast<double>(missing);
    };
    Boxes& boxes = factor->boxes.value();
    // Only K-major boxes can be smaller. More of them cost up to 15% in split mode, and more with im2col.
    const bool may_divide = factor->k_major && !boxes.im2col && !kernel.product.value().is(MatmulMode::split);
    for (int box = boxes.rows - kSwizzledRows; may_divide && box >= kLeastBoxRows; box -= kSwizzledRows) {
      if (rows.own % box == 0 && cost(box) < cost(boxes.rows)) boxes.rows = box;
    }
    boxes.may_lie_past_end = most_rows_past(rows.extent, rows.tile) >= boxes.rows;
  }
}

}  // namespace fusechain::plan
