// Elements of a tensor that are chosen by their indices, to be read or written.
#pragma once

#include <vector>

#include "chain/call.hpp"
#include "chain/operator.hpp"

namespace fusechain::chain {

using ir::IndexRange;

struct Selection {
  Shape shape;                ///< of what is chosen
  std::vector<Expr> indices;  ///< one for each dimension of the tensor; they broadcast to `shape`
  std::vector<IndexRange> ranges;

  [[nodiscard]] Expr gather(const Expr& x) const;
  /// `x` with `values`, which broadcast to `shape`, in those places.
  [[nodiscard]] Expr scatter(const Expr& x, const Expr& values) const;
};

/// Every element, in its place.
Selection select_all(const Expr& x);
/// As `index_select`: the dimensions of `index` take the place of `dim`.
Selection select_along(const Expr& x, int dim, const Expr& index, IndexRange range);
/// As `gather`: `index` has the rank of x, and a position along `dim` for each element.
Selection select_each(const Expr& x, int dim, const Expr& index);
/// As `x[i, :, j]`, from a list with a gap for each colon.
Selection select_listed(const Expr& x, const std::vector<std::optional<Expr>>& list);

/// Appends `dim`, `start`, `end` and `step`.
std::vector<Parameter> with_slice(std::vector<Parameter> parameters);
/// The view of x that those arguments name, as in Python.
Expr sliced(const Call& c, const Expr& x);

}  // namespace fusechain::chain
