// For each primitive, the share of its gradient `dy` that goes to its operand `which`.
#pragma once

#include <optional>

#include "chain/expr.hpp"

namespace fusechain::chain {

/// A node, with a copy of its definition that outlasts the graph's growth.
struct Differentiated {
  Expr value;
  ir::Node node;

  [[nodiscard]] Expr operand(std::size_t which = 0) const { return {value.graph(), node.operands[which]}; }
};

struct Share {
  ir::NodeId node;
  Expr gradient;
};

struct Operand {
  ir::NodeId node;
  std::size_t which;

  friend auto operator<=>(const Operand&, const Operand&) = default;  // NOLINT(*-use-nullptr)
};

/// None where the function is flat.
std::optional<Expr> map_adjoint(const Differentiated& result, const Expr& dy, std::size_t which);
std::optional<Expr> reduce_adjoint(const Differentiated& result, const Expr& dy);
Expr scan_adjoint(const Differentiated& result, const Expr& dy);

Expr view_adjoint(const Differentiated& result, const Expr& dy);
Expr window_adjoint(const Differentiated& result, const Expr& dy);
Expr concat_adjoint(const Differentiated& result, const Expr& dy, std::size_t which);

/// It goes past the operand's broadcast and windows, which are far larger than what they view.
Share product_adjoint(const Differentiated& result, const Expr& dy, std::size_t which);

/// A cheaper share for what normalises the rows of a product's first operand. It stands in for that of the Map which
/// applies it. `uses` counts each node's readers.
std::optional<std::pair<Operand, Share>> normaliser_adjoint(const Differentiated& product, const Expr& dy,
                                                            const std::vector<int>& uses);
Expr gather_adjoint(const Differentiated& result, const Expr& dy);
Expr scatter_adjoint(const Differentiated& result, const Expr& dy, std::size_t which);

/// Over `dims`, whose extents become 1. What is the same for all the terms multiplies the sum instead.
Expr sum_over(const Expr& x, const std::vector<int>& dims);
/// `gradient` in the dtype that the gradient of `value` is stored in.
Expr typed_like(const Expr& gradient, const Expr& value);

}  // namespace fusechain::chain
