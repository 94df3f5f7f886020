// Tensors that are made of pieces: concatenations, rolls and padding.
#include <algorithm>
#include <cmath>

#include "chain/operators/selection.hpp"
#include "chain/operators/table.hpp"

namespace fusechain::chain {
namespace {

using ir::format_list;

std::vector<Expr> promoted_pieces(const Call& c) {
  std::vector<Expr> pieces;
  for (const std::optional<Expr>& piece : c.tensors("tensors")) {
    if (!piece) throw InputError("the list must have tensors alone, got none");
    pieces.push_back(piece->as(c.dtype()));
  }
  return pieces;
}

Expr cat(Call& c) {
  std::vector<Expr> pieces = promoted_pieces(c);
  const Expr first = pieces[0];
  // As in PyTorch, an empty vector goes with any shape.
  std::erase_if(pieces, [](const Expr& piece) { return piece.shape() == Shape{0}; });
  if (pieces.empty()) return first;
  if (pieces[0].rank() == 0) throw InputError("the tensors need at least 1 dimension, got none");
  const int dim = c.dim("dim", pieces[0].rank());
  Size total = 0;
  for (const Expr& piece : pieces) {
    Shape shape = piece.shape();
    if (piece.rank() > dim) total += std::exchange(shape[dim], pieces[0].extent(dim));
    if (shape != pieces[0].shape()) {
      throw InputError(fmt::format("the shapes may differ only in dimension {}, got {} and {}", dim,
                                   format_list(pieces[0].shape()), format_list(piece.shape())));
    }
    ir::check_extents(Shape{total});
  }
  return concat(pieces, dim);
}

Expr stack(Call& c) {
  std::vector<Expr> pieces = promoted_pieces(c);
  const Shape shape = pieces[0].shape();
  const int dim = c.dim("dim", pieces[0].rank() + 1);
  for (Expr& piece : pieces) {
    if (piece.shape() != shape)
      throw InputError(
          fmt::format("the shapes must be equal, got {} and {}", format_list(shape), format_list(piece.shape())));
    piece = piece.unsqueeze(dim);
  }
  return concat(pieces, dim);
}

Expr roll(Call& c) {
  const Integers shifts = c.integers("shifts");
  const Integers given = c.integers("dims");
  if (shifts.size() != std::max<std::size_t>(given.size(), 1))
    throw InputError(fmt::format("'shifts' must have one for each of 'dims', got {} and {}", format_list(shifts),
                                 format_list(given)));
  Expr x = given.empty() ? c.input().reshape({ir::element_count(c.input().shape())}) : input_with_dims(c);
  for (std::size_t i = 0; i < shifts.size(); ++i) {
    const int dim = given.empty() ? 0 : wrap_dim("dims", given[i], x.rank());
    const Size extent = x.extent(dim);
    if (extent == 0) continue;
    const bool is_short = shifts[i] > -extent.least() && shifts[i] < extent.least();
    const Size moved = !is_short ? shifts[i] % extent : shifts[i] < 0 ? extent + shifts[i] : Size(shifts[i]);
    x = concat({x.narrow(dim, extent - moved, moved), x.narrow(dim, 0, extent - moved)}, dim);
  }
  return x.reshape(c.input().shape());
}

/// Continues a dimension with its own elements.
Expr pad_from_within(const Expr& x, int dim, const Size& before, const Size& after, std::string_view mode) {
  const Size extent = x.extent(dim);
  const Size most = mode == "reflect" ? extent - 1 : extent;
  if (extent == 0 || (mode != "replicate" && (before > most || after > most)))
    throw InputError(
        fmt::format("cannot pad an extent of {} by {} and {} in the mode \"{}\"", extent, before, after, mode));
  const Expr at = x.iota({extent + before + after}) - x.number(before);
  const Expr last = x.number(extent - 1);
  Expr index = minimum(maximum(at, 0.0), last);
  if (mode == "reflect") index = last - abs(last - abs(at));
  if (mode == "circular") {
    // A negative amount crops first.
    const Expr period = x.number(extent + std::min(before, Size(0)) + std::min(after, Size(0)));
    const Expr first = x.number(std::max(-before, Size(0)));
    index = minimum(maximum(select(at < first, at + period, select(at < first + period, at, at - period)), 0.0), last);
  }
  return select_along(x, dim, index, IndexRange::trusted).gather(x);
}

Expr pad(Call& c) {
  Expr x = c.input();
  const Shape amounts = c.extents("pad");
  if (amounts.size() % 2 != 0 || std::ssize(amounts) / 2 > x.rank()) {
    throw InputError(fmt::format("'pad' must have a pair for each of the last dimensions of {}, got {}",
                                 format_list(x.shape()), format_list(amounts)));
  }
  const double fill = is_integer(c.dtype()) ? c.fitting("value").constant().value() : c.number("value");
  if (is_integer(c.dtype()) && std::abs(fill) >= 0x1p53)
    throw InputError(fmt::format("an integer 'value' must be below 2^53 in size, got {}", fill));
  const bool is_constant = c.word("mode") == "constant";
  if (!is_constant && fill != 0) throw InputError("only the mode \"constant\" takes a 'value'");
  int dim = x.rank();
  for (std::size_t i = 0; i < amounts.size(); i += 2) {
    const Size extent = x.extent(--dim);
    const auto is_possible = [&](const Size& amount) {
      return std::abs(static_cast<double>(amount.at_capacity())) <= ir::kMaxElements && amount >= -extent;
    };
    if (!is_possible(amounts[i]) || !is_possible(amounts[i + 1]) || extent + amounts[i] + amounts[i + 1] < 0) {
      throw InputError(fmt::format("cannot pad an extent of {} by {} and {}", extent, amounts[i], amounts[i + 1]));
    }
    if (amounts[i] == 0 && amounts[i + 1] == 0) continue;
    x = is_constant
            ? x.window({.dim = dim, .offset = -amounts[i], .fill = fill}, extent + amounts[i] + amounts[i + 1], 1)
                  .squeeze({dim + 1})
            : pad_from_within(x, dim, amounts[i], amounts[i + 1], c.word("mode"));
  }
  if (!is_constant) return x;
  // Ending in a Map keeps a product from taking these windows for its own.
  return c.dtype() == boolean ? x.round(boolean) : map(Function::mul, {x, 1});
}

}  // namespace

std::vector<Operator> join_operators() {
  using enum Result;
  const std::vector<Parameter> pieces = {{"tensors", Kind::tensors}, {"dim", Kind::integer, 0.0}};
  const Parameter mode = {
      "mode", Kind::word, std::string("constant"), {"constant", "reflect", "replicate", "circular"}};
  return {
      {"cat", pieces, promoted, cat},
      {"stack", pieces, promoted, stack},
      {"roll", {input_tensor(), {"shifts", Kind::integers}, {"dims", Kind::integers, None{}}}, like_input, roll},
      {"pad", {input_tensor(), {"pad", Kind::sizes}, mode, {"value", Kind::number, 0.0}}, like_input, pad},
  };
}

}  // namespace fusechain::chain
