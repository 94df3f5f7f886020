// The parts of the Hopper loop's scheduler.
#pragma once

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {

/// How TMA unfolds the product's first operand, a channels-last image, so that its convolution is a matrix product.
/// None unless its channels fill whole lines, and its windows are within TMA's limits.
std::optional<Im2col> find_im2col(ProductSearch& search);
/// The same for a 16-bit sum over pixels, whose windows follow each other along K.
std::optional<Im2col> find_summed_im2col(ProductSearch& search);

/// What lies between the start of a dimension's last window and its last pixel, as a tensor map states it.
std::int64_t upper_corner(const Slide& slide);

/// The rows of one operand that a block fetches in a step.
struct FetchedRows {
  Size extent;
  int tile = 0;
  int own = 0;              ///< those of the tile that no other block of the cluster sends
  double missing_cost = 0;  ///< what each row past the extent adds to the launch's time, in plain rows
};
FetchedRows fetched_rows(const Kernel& kernel, const Schedule& schedule, Side side, const Target& target);

/// Takes smaller boxes where they save filling rows past an operand's end, and sets `may_lie_past_end`.
void shrink_boxes(const Kernel& kernel, Schedule& schedule, const Target& target);

/// What one step of K takes.
double hopper_step_microseconds(const Kernel& kernel, const Schedule& schedule, const Target& target);

inline bool is_one_wave(const Schedule& schedule, const Target& target) {
  return product_over(schedule, kAllAxes, &Tiling::blocks) <= target.sm_count;
}

/// Where a thread computes a prologue: the dimensions term, row, batch and group of terms.
std::vector<Dimension> prologue_dimensions(const Kernel& kernel, const ProductSchedule& product);

}  // namespace fusechain::plan
