#include "chain/operators/selection.hpp"

#include <algorithm>

#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

std::vector<ir::NodeId> nodes_of(const Selection& selection, const Expr& x) {
  if (ir::element_count(selection.shape) != 0 && ir::element_count(x.shape()) == 0)
    throw InputError(fmt::format("no index lies within the shape {}", format_list(x.shape())));
  std::vector<ir::NodeId> nodes;
  for (const Expr& index : selection.indices) nodes.push_back(index.broadcast_to(selection.shape).node());
  return nodes;
}

/// `index` with extents of 1 around its own, so that they end before dimension `end` of `rank`.
Expr placed(const Expr& index, int end, int rank) {
  Shape shape = index.shape();
  shape.insert(shape.end(), rank - end, 1);
  shape.insert(shape.begin(), end - index.rank(), 1);
  return index.reshape(shape);
}

/// The `listed` indices broadcast together. Their dimensions start at `first`, among those that have none.
Selection select_with(const Expr& x, const std::vector<std::optional<Expr>>& listed, int first, IndexRange range) {
  Shape common;
  Selection selection;
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (const std::optional<Expr>& index = listed[dim]) {
      common = broadcast_shape(common, index->shape());
    } else {
      selection.shape.push_back(x.extent(dim));
    }
  }
  selection.shape.insert(selection.shape.begin() + first, common.begin(), common.end());
  const auto rank = static_cast<int>(selection.shape.size());
  const int end = first + static_cast<int>(common.size());
  for (int dim = 0, next = 0; dim < x.rank(); ++dim) {
    const std::optional<Expr>& index = listed[dim];
    if (next == first) next = end;
    selection.indices.push_back(index ? placed(*index, end, rank) : placed(x.iota({x.extent(dim)}), ++next, rank));
    selection.ranges.push_back(index ? range : IndexRange::trusted);
  }
  return selection;
}

}  // namespace

Expr Selection::gather(const Expr& x) const {
  return {x.graph(), x.graph().gather(x.node(), nodes_of(*this, x), {ranges}, shape)};
}

Expr Selection::scatter(const Expr& x, const Expr& values) const {
  const bool keeps_bits = values.dtype() == x.dtype();
  const Expr written = (keeps_bits ? values : values.round(x.dtype())).broadcast_to(shape);
  return {x.graph(), x.graph().scatter(x.node(), written.node(), nodes_of(*this, x), {ranges})};
}

Selection select_all(const Expr& x) {
  return select_with(x, std::vector<std::optional<Expr>>(x.rank()), 0, IndexRange::trusted);
}

Selection select_along(const Expr& x, int dim, const Expr& index, IndexRange range) {
  std::vector<std::optional<Expr>> listed(x.rank());
  listed[dim] = index;
  return select_with(x, listed, dim, range);
}

Selection select_each(const Expr& x, int dim, const Expr& index) {
  Selection selection = {index.shape(), {}, std::vector(x.rank(), IndexRange::trusted)};
  for (int each = 0; each < x.rank(); ++each) {
    if (index.rank() != x.rank() || (each != dim && index.extent(each) > x.extent(each))) {
      throw InputError(
          fmt::format("'index' must have the rank of the input {}, and be no larger but along dimension {}, got {}",
                      format_list(x.shape()), dim, format_list(index.shape())));
    }
    selection.indices.push_back(each == dim ? index : index.position_in({each}));
  }
  selection.ranges[dim] = IndexRange::checked;
  return selection;
}

Selection select_listed(const Expr& x, const std::vector<std::optional<Expr>>& list) {
  if (std::ssize(list) > x.rank())
    throw InputError(fmt::format("the shape {} has no room for {} indices", format_list(x.shape()), list.size()));
  std::vector<int> dims;
  for (int dim = 0; const std::optional<Expr>& index : list) {
    if (index && index->dtype() != int64 && index->dtype() != int32) {
      throw InputError(fmt::format("an index must be int64 or int32, got {}{}", fusechain::to_string(index->dtype()),
                                   index->dtype() == boolean ? ": a mask would make the shape depend on values" : ""));
    }
    if (index) dims.push_back(dim);
    ++dim;
  }
  std::vector<std::optional<Expr>> listed = list;
  listed.resize(x.rank());
  const bool are_adjacent = dims.back() - dims.front() + 1 == std::ssize(dims);
  return select_with(x, listed, are_adjacent ? dims.front() : 0, IndexRange::wrapping);
}

std::vector<Parameter> with_slice(std::vector<Parameter> parameters) {
  parameters.insert(parameters.end(), {{"dim", Kind::integer, 0.0},
                                       {"start", Kind::size, None{}},
                                       {"end", Kind::size, None{}},
                                       {"step", Kind::integer, 1.0}});
  return parameters;
}

Expr sliced(const Call& c, const Expr& x) {
  const int dim = c.dim("dim", x.rank());
  const Size extent = x.extent(dim);
  const auto limit = [&](std::string_view name, const Size& fallback) {
    const Size given = c.has(name) ? c.extents(name)[0] : fallback;
    return std::clamp(given < 0 ? given + extent : given, Size(0), extent);
  };
  if (c.integer("step") < 1) throw InputError(fmt::format("'step' must be at least 1, got {}", c.integer("step")));
  const Size start = limit("start", 0);
  return x.narrow(dim, start, std::max(limit("end", extent), start) - start).step(dim, c.integer("step"));
}

}  // namespace fusechain::chain
