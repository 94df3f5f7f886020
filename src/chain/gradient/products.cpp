// The gradients of a Contract, which are Contracts too.
#include <algorithm>

#include <fusechain/error.hpp>

#include "chain/gradient/adjoints.hpp"
#include "ir/elements.hpp"

namespace fusechain::chain {
namespace {

/// An operand, as windows over an image. A matrix has none, and is its own image.
struct Unfolded {
  explicit Unfolded(const Expr& operand) : image(operand.unexpanded()), folded(image.shape()) {
    const ir::Graph& graph = operand.graph();
    for (ir::NodeId id = image.node(); is_view(graph[id]); id = graph[id].operands[0]) {
      const auto* window = graph[id].as<ir::Window>();
      if (window == nullptr) continue;
      image = {operand.graph(), graph[id].operands[0]};
      folded[window->dim] = image.extent(window->dim);
      folded[window->dim + 1] = 1;
      windows.push_back(*window);
    }
  }

  /// For each pixel of the image and each tap, the gradient of the window that has the pixel at that tap.
  [[nodiscard]] Expr transposed(const Expr& dy, const Shape& terms, int first_spatial_dim) const {
    std::vector<int> taps;
    for (int dim = first_spatial_dim + 1; dim < dy.rank(); dim += 2) taps.push_back(dim);
    Expr found = dy.squeeze(taps);
    for (const int tap : taps) {
      const auto window = std::ranges::find(windows, tap - 1, &ir::Window::dim);
      found = window == windows.end()
                  ? found.unsqueeze(tap)
                  : found.window({tap - 1, window->spread, -window->dilation, -window->offset, window->stride},
                                 folded[tap - 1], terms[tap]);
    }
    return found;
  }

  Expr image;
  Shape folded;  ///< the image's extents, in the places of the positions
  std::vector<ir::Window> windows;
};

/// Sums a * b down to `shape`. Along a dimension that one of them lacks, the other is summed by itself.
Expr contract_to(Expr a, Expr b, const Shape& shape, const Shape& terms, const ir::Contract& like) {
  const DType dtype = b.dtype();
  std::vector<int> dims;
  Expr repeats = 1;
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    if (shape[dim] == terms[dim]) continue;
    if (a.extent(dim) != 1 && b.extent(dim) != 1) {
      dims.push_back(dim);
    } else if (a.extent(dim) == b.extent(dim)) {
      repeats = repeats * (terms[dim].varies() ? a.number(terms[dim], f32) : Expr(static_cast<double>(terms[dim])));
    } else {
      Expr& longer = a.extent(dim) != 1 ? a : b;
      longer = sum_over(longer, {dim});
    }
  }
  if (dims.empty()) return (a * b * repeats).broadcast_to(shape);

  // Tokens are rows, however many dimensions they have.
  Shape result = broadcast_shape(a.shape(), b.shape());
  for (const int dim : dims) result[dim] = 1;
  if (dims.back() - dims.front() + 1 == std::ssize(dims) && Unfolded(b).windows.empty() &&
      Unfolded(a).windows.empty()) {
    for (Expr* each : {&a, &b}) {
      Shape merged = each->shape();
      merged[dims.front()] = each->count(dims);
      merged.erase(merged.begin() + dims.front() + 1, merged.begin() + dims.back() + 1);
      *each = each->reshape(merged);
    }
    dims.resize(1);
  }
  return (a.as(dtype).contract(b.as(dtype), {dims, like.mode}, dtype).reshape(result) * repeats).broadcast_to(shape);
}

}  // namespace

// A convolution's terms are [batch, group, output, channel, position, tap, position, tap...], and its first operand has
// the windows. Its gradient for the image is a convolution of that same form, with the roles of the two channels
// swapped.
Share product_adjoint(const Differentiated& result, const Expr& dy, std::size_t which) {
  const ir::Contract& contract = *result.node.as<ir::Contract>();
  const Shape terms = result.operand().shape();
  const Expr own = result.operand(which).unexpanded();
  const Expr other = result.operand(1 - which).unexpanded();
  if (ir::is_float8(own.dtype()))
    throw UnsupportedError(result.node.origin + ": a product of 8-bit floats has no gradient");

  const Unfolded input(result.operand());
  const bool sums_taps = !contract.dims.empty() && contract.dims.back() + 1 == std::ssize(terms);
  if (!input.windows.empty() && sums_taps) {
    const int channel = contract.dims[0];
    const Expr arriving = dy.as(own.dtype());
    if (which == 0) {
      Shape shape = arriving.shape();
      std::swap(shape[channel - 1], shape[channel]);
      const Expr filters = other.transpose(channel - 1, channel);
      const Expr dx =
          input.transposed(arriving.reshape(shape), terms, channel + 1).contract(filters, contract, own.dtype());
      return {input.image.node(), dx.reshape(input.image.shape())};
    }
    // Windows with a spread have gaps, and those of the gradient have none.
    if (std::ranges::any_of(input.windows, [](const ir::Window& window) { return window.spread > 1; })) {
      const Expr windows = input.transposed(arriving, terms, channel + 1);
      const Expr image = input.image.reshape(input.folded);
      return {own.node(),
              contract_to(windows, image, own.shape(), broadcast_shape(windows.shape(), image.shape()), contract)};
    }
    return {own.node(), contract_to(other, arriving.unexpanded(), own.shape(), terms, contract)};
  }
  return {own.node(), contract_to(dy.unexpanded(), other, own.shape(), terms, contract)};
}

}  // namespace fusechain::chain
