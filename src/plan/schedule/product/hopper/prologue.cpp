#include "plan/schedule/dimensions.hpp"
#include "plan/schedule/product/hopper/hopper.hpp"

namespace fusechain::plan {

std::vector<Dimension> prologue_dimensions(const Kernel& kernel, const ProductSchedule& product) {
  // The slower axes of K get a dimension of their own, so that what varies only with them is fetched once for a line.
  constexpr int kTerms = kLineBytes / 2;
  std::vector<int> faster;
  std::vector<int> slower;
  for (const int axis : product.depth) {
    const Size covered = kernel.extent_of(faster);
    (!covered.varies() && is_multiple(covered, kTerms) ? slower : faster).push_back(axis);
  }
  std::vector<Dimension> dims = held_dimensions(kernel, {faster, product.a.rows, product.batch}, kTerms);
  dims.push_back({.axes = slower, .extent = kernel.capacity_of(slower), .tiling = {}});
  // The loop takes whole steps, and the stages may start a tile at any row.
  const std::int64_t terms = round_up(product.depth_extent.at_capacity(), kTerms * product.a.lines_of_b);
  dims[slower.empty() ? 0 : 3].tiling.blocks = ceil_div(terms, slower.empty() ? kTerms : dims[0].extent);
  dims[1].tiling.blocks += product.multiplied_rows() / kWarpRows;
  return dims;
}

}  // namespace fusechain::plan
