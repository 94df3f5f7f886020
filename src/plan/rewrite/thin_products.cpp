// Products with too few tiles to fill the GPU.
#include "plan/rewrite/rewrites.hpp"

#include <algorithm>
#include <numeric>

#include "plan/kernel/affine.hpp"

namespace fusechain::plan {
namespace {

constexpr std::int64_t kTileRows = 128;
// A shorter part spends more time on its partial sums than on multiplying.
constexpr std::int64_t kLeastPartDepth = 256;
// Parts of this many elements keep operands of 16 bits or more aligned for TMA.
constexpr std::int64_t kPartAlignment = 8;
constexpr int kMostWaves = 3;
// With more, the arithmetic of a stream outlasts its memory traffic.
constexpr std::int64_t kMostStreamedRows = 4;

/// Whether the operand is broadcast along `dim`.
bool ignores(const ir::Graph& graph, ir::NodeId operand, std::size_t dim) {
  const ir::NodeId source = graph.unexpanded(operand);
  return source != operand && graph[source].shape[dim] == 1;
}

struct Sides {
  std::int64_t shorter = 1;
  std::int64_t longer = 1;
  std::int64_t batch = 1;
};

Sides extents_of(const ir::Graph& graph, const ir::Node& product) {
  Sides sides;
  for (std::size_t dim = 0; dim < product.shape.size(); ++dim) {
    const bool is_row = ignores(graph, product.operands[1], dim);
    const bool is_column = ignores(graph, product.operands[0], dim);
    (is_row ? sides.shorter : is_column ? sides.longer : sides.batch) *= product.shape[dim].at_capacity();
  }
  if (sides.shorter > sides.longer) std::swap(sides.shorter, sides.longer);
  return sides;
}

/// At most `most` parts of one dimension, whose lengths are multiples of `alignment`.
SplitK divide_dim(int dim, std::int64_t depth, std::int64_t most, std::int64_t alignment) {
  // Equal parts are a reshape, which TMA can follow; padding takes the portable loop.
  for (std::int64_t parts = most; parts >= 1 && 2 * parts >= most; --parts) {
    if (depth % (parts * alignment) == 0 && (parts > 1 || most == 1)) return {dim, parts, depth / parts};
  }
  const std::int64_t length = round_up(ceil_div(depth, most), std::min(alignment, kPartAlignment));
  return {dim, ceil_div(depth, length), length};
}

/// Into a part for each of `blocks`, given the tiles of that width.
std::optional<SplitK> choose_split(const ir::Graph& graph, const ir::Node& node, int blocks, int tile_columns) {
  const std::vector<int>& dims = node.as<ir::Contract>()->dims;
  if (dims.empty()) return std::nullopt;
  const auto extent = [&](int dim) { return graph[node.operands[0]].shape[dim].at_capacity(); };
  const Sides sides = extents_of(graph, node);
  const std::int64_t tiles = ceil_div(sides.shorter, kTileRows) * ceil_div(sides.longer, tile_columns) * sides.batch;
  const bool is_nested = sums_pixels(graph, node);
  auto dim = is_nested ? dims.begin() : std::ranges::max_element(dims, {}, extent);
  const std::int64_t depth =
      std::transform_reduce(dim, is_nested ? dims.end() : dim + 1, std::int64_t{1}, std::multiplies<>(), extent);
  std::int64_t most = std::min(blocks / tiles, depth / kLeastPartDepth);
  if (most < 2) return std::nullopt;
  if (!is_nested)
    return divide_dim(*dim, depth, most,
                      std::max<std::int64_t>(kPartAlignment, 16 / size_of(graph[node.operands[0]].dtype)));

  // Whole images if there are enough, and else whole lines of each.
  for (; dim + 1 != dims.end() && most >= 2 * extent(*dim); ++dim) most /= extent(*dim);
  SplitK split = divide_dim(*dim, extent(*dim), std::min(most, extent(*dim)), 1);
  split.within_earlier = true;
  return split;
}

/// One where `weights` has an element, and zero where a Window pads it, as for the taps that a phase lacks.
ir::NodeId presence(ir::Graph& graph, ir::NodeId weights) {
  ir::Node node = graph[weights];
  if (!is_view(node)) return graph.constant(1, node.shape, node.dtype);
  node.operands = {presence(graph, node.operands[0])};
  return graph.intern(std::move(node));
}

}  // namespace

bool sums_pixels(const ir::Graph& graph, const ir::Node& product) {
  const std::vector<int>& dims = product.as<ir::Contract>()->dims;
  const auto* window = graph[graph.unexpanded(product.operands[0])].as<ir::Window>();
  const bool sums_taps = dims.empty() || dims.back() + 1 == std::ssize(product.shape);
  return !sums_taps && (dims.size() > 1 || (window != nullptr && window->dim == dims.back()));
}

std::vector<SplitK> ways_to_split(const ir::Graph& graph, const ir::Node& product, const Target& target) {
  std::vector<SplitK> ways;
  // Pixels are so many that further waves cost little, and they even out what whole images leave idle.
  for (int waves = 1; waves <= (sums_pixels(graph, product) ? kMostWaves : 1); ++waves) {
    for (const int columns : {128, 256}) {
      const std::optional<SplitK> split = choose_split(graph, product, waves * target.sm_count, columns);
      if (split && std::ranges::count(ways, *split) == 0) ways.push_back(*split);
    }
  }
  return ways;
}

ir::NodeId add_split_product(ir::Graph& graph, const ir::Node& product, const SplitK& split) {
  // With the parts outermost, each tile's sums are stored in whole rows.
  std::vector<std::int64_t> order = {split.dim};
  for (int dim = 0; dim <= std::ssize(product.shape); ++dim) {
    if (dim != split.dim) order.push_back(dim);
  }
  const auto divide = [&](ir::NodeId operand) {
    ir::Shape shape = graph[operand].shape;
    const bool padded = split.parts * split.length != shape[split.dim];
    shape[split.dim] = split.length;
    shape.insert(shape.begin() + split.dim, split.parts);
    const ir::Window window{.dim = split.dim, .stride = split.length};
    return graph.permute(
        padded ? graph.window(operand, window, split.parts, split.length) : graph.reshape(operand, shape), order);
  };
  ir::Contract contract = std::get<ir::Contract>(product.primitive);
  std::vector<int> of_parts = {0};
  for (int& dim : contract.dims) {
    if (dim++ < split.dim && split.within_earlier) of_parts.push_back(dim);
  }
  contract.dims.erase(contract.dims.begin(), contract.dims.begin() + std::ssize(of_parts) - 1);
  const ir::NodeId a = divide(product.operands[0]);
  const ir::NodeId parts = graph.contract(a, divide(product.operands[1]), contract, f32);
  return graph.reshape(graph.reduce(ir::Statistic::sum, parts, of_parts, product.dtype), product.shape);
}

bool may_stream(const ir::Graph& graph, const ir::Node& product) {
  return extents_of(graph, product).shorter <= kMostStreamedRows;
}

ir::NodeId add_streamed_product(ir::Graph& graph, const ir::Node& product) {
  ir::NodeId terms = graph.map(ir::Function::mul, product.operands, f32);
  if (const ir::NodeId mask = presence(graph, product.operands[1]); graph[mask].as<ir::Constant>() == nullptr) {
    terms = graph.map(ir::Function::select, {mask, terms, graph.constant(0, graph[terms].shape, f32)}, f32);
  }
  return graph.reduce(ir::Statistic::sum, terms, product.as<ir::Contract>()->dims, product.dtype);
}

}  // namespace fusechain::plan
