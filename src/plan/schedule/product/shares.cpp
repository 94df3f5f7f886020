#include "plan/schedule/product/shares.hpp"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <utility>

namespace fusechain::plan {
namespace {

void add_side(const Kernel& kernel, std::vector<Dimension> dims, Side side, int tile, std::vector<Share>& shares) {
  Size unit = 1;
  std::int64_t room = tile;
  for (Dimension& dim : dims) {
    dim.side = side;
    const Size extent = kernel.extent_of(dim.axes);
    dim.unit = std::exchange(unit, unit * extent);
    const bool whole = &dim != &dims.back() && !extent.varies() && dim.extent <= room;
    shares.push_back({dim, whole ? dim.extent : room, whole});
    room = !whole ? 1 : room % dim.extent == 0 ? room / dim.extent : power_of_two_below(room / dim.extent);
  }
}

/// A box of `extents` along `axes`, whose points are `unit` apart in the tile.
void add_box(const Kernel& kernel, const std::vector<int>& axes, const Axes& extents, Side side, std::int64_t unit,
             std::vector<Share>& shares) {
  for (Dimension& dim : separate_axes(kernel, axes)) {
    const std::int64_t extent = extents[dim.axes[0]].at_capacity();
    dim.side = side;
    dim.unit = std::exchange(unit, unit * extent);
    shares.push_back({dim, extent, extent == dim.extent});
  }
}

void add_rows(const Kernel& kernel, const ProductSchedule& product, std::vector<Share>& shares) {
  if (product.patch()) return add_box(kernel, product.a.rows, product.patch()->axes, Side::row, 1, shares);
  add_side(kernel, group_axes(kernel, product.a.rows, true), Side::row, product.rows, shares);
}

void add_columns(const Kernel& kernel, const ProductSchedule& product, std::vector<Share>& shares) {
  if (!product.patch())
    return add_side(kernel, group_axes(kernel, product.b.rows, true), Side::column, product.columns, shares);
  add_side(kernel, separate_axes(kernel, product.b.rows), Side::column, product.phase_columns(), shares);
  add_box(kernel, product.patch()->windows.phase_axes, kernel.axes, Side::column, product.phase_columns(), shares);
}

/// As `function` has them. Those that it ignores go last, but a pool's window stays ahead of its position in a patch.
void sort_shares(const Affine& function, bool has_patch, std::vector<Share>& shares) {
  std::map<int, std::int64_t> strides;
  for (std::size_t s = shares.size(); s-- > 0;) {
    const Dimension& dim = shares[s].dim;
    const bool follows =
        has_patch && dim.side == Side::row && s + 1 < shares.size() && shares[s + 1].dim.side == dim.side;
    const std::int64_t otherwise =
        follows ? strides[shares[s + 1].dim.axes[0]] : std::numeric_limits<std::int64_t>::max();
    const std::int64_t stride = function.stride(dim.axes[0]).at_capacity();
    strides[dim.axes[0]] = stride != 0 ? stride : otherwise;
  }
  std::ranges::stable_sort(
      shares, [&](const Share& a, const Share& b) { return strides[a.dim.axes[0]] < strides[b.dim.axes[0]]; });
}

}  // namespace

std::vector<Share> shares_of(const Kernel& kernel, const ProductSchedule& product, bool rows_first) {
  std::vector<Share> shares;
  if (rows_first) add_rows(kernel, product, shares);
  add_columns(kernel, product, shares);
  if (!rows_first) add_rows(kernel, product, shares);
  const Access* principal = principal_access(kernel);
  if (principal != nullptr && is_bulk(kernel, *principal)) {
    sort_shares(principal->offset, product.patch() != nullptr, shares);
  }
  add_side(kernel, group_axes(kernel, product.batch, true), Side::batch, 1, shares);
  // A vector has no rows or no columns. A dimension of one stands in for them, and takes the spare threads.
  if (product.a.rows.empty() || product.b.rows.empty()) {
    shares.push_back({{.axes = {}, .tiling = {}, .side = product.a.rows.empty() ? Side::row : Side::column}, 1, true});
  }
  return shares;
}

void set_scopes(const Kernel& kernel, Schedule& schedule, bool exchange) {
  for (const Reduction& reduction : kernel.reductions) {
    AxisSet spread = 0;
    std::set<Side> sides;
    for (const Dimension& dim : schedule.dims) {
      if ((dim.set() & reduction.reduced) == 0 || dim.tiling.blocks == 1) continue;
      spread |= dim.set();
      sides.insert(dim.side);
    }
    const bool exchanges = exchange && !reduction.is_split && sides.size() == 1 && !sides.contains(Side::batch) &&
                           (schedule.across == 0 || schedule.across == spread);
    if (exchanges) schedule.across = spread;
    const bool in_tile = spread == 0 && !reduction.is_split;
    schedule.scopes.push_back(exchanges ? Scope::grid : in_tile ? Scope::block : Scope::split);
  }
}

std::int64_t tile_count(const Schedule& schedule, Side side) {
  std::int64_t count = 1;
  for (const Dimension& dim : schedule.dims) count *= dim.side == side ? dim.tiling.blocks : 1;
  return count;
}

}  // namespace fusechain::plan
