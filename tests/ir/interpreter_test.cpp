#include "ir/interpreter.hpp"

#include <numeric>
#include <random>

#include "ir/extents.hpp"
#include "support/catch.hpp"

using namespace fusechain;
using ir::NodeId;
using ir::Shape;

namespace {

/// The definition of each lazy primitive, one element at a time. Inputs hold 1, 2, 3...
double element(const ir::Graph& g, NodeId id, std::int64_t position) {
  const ir::Node& node = g[id];
  if (node.as<ir::Input>() != nullptr) return static_cast<double>(position + 1);
  if (node.as<ir::Map>() != nullptr) return -element(g, node.operands[0], position);
  const auto* view = node.as<ir::View>();
  if (view != nullptr && view->kind == ir::View::Kind::reshape) return element(g, node.operands[0], position);

  const Shape& from = g[node.operands[0]].shape;
  Shape index = ir::row_major_strides(node.shape);
  for (std::size_t d = 0; d < index.size(); ++d) index[d] = position / index[d] % node.shape[d];
  Shape source = index;
  if (const auto* w = node.as<ir::Window>()) {
    const auto d = static_cast<std::size_t>(w->dim);
    const std::int64_t at = index[d] * w->stride + index[d + 1] * w->dilation + w->offset;
    if (at < 0 || at % w->spread != 0 || at / w->spread >= from[d]) return w->fill;
    source[d + 1] = at / w->spread;
    source.erase(source.begin() + w->dim);
  } else {
    for (std::size_t d = 0; d < index.size(); ++d) {
      if (view->kind == ir::View::Kind::permute) source[static_cast<std::size_t>(view->parameters[d])] = index[d];
      if (view->kind == ir::View::Kind::expand) source[d] = source[d] % from[d];
      if (view->kind == ir::View::Kind::slice) source[d] += view->parameters[d];
    }
  }
  return element(
      g, node.operands[0],
      std::inner_product(source.begin(), source.end(), ir::row_major_strides(from).begin(), std::int64_t{0}));
}

NodeId random_step(ir::Graph& g, NodeId x, std::mt19937& random) {
  const auto below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random()) % bound; };
  Shape shape = g[x].shape;
  Shape other(shape.size());
  const auto dim = static_cast<std::size_t>(below(std::ssize(shape)));
  switch (below(6)) {
    case 0: std::swap(shape[0], shape[dim]); return g.reshape(x, shape);
    case 1:
      std::iota(other.begin(), other.end(), 0);
      std::rotate(other.begin(), other.begin() + static_cast<int>(dim), other.end());
      return g.permute(x, ir::numbers_of(other));
    case 2:
      shape.insert(shape.begin() + static_cast<int>(dim), 1);
      x = g.reshape(x, shape);
      shape[dim] = 2;
      return g.expand(x, shape);
    case 3:
      other[dim] = below(shape[dim]);
      shape[dim] -= other[dim];
      return g.slice(x, other, shape);
    case 4: {
      const ir::Window window = {static_cast<int>(dim), 1 + below(3), below(5) - 2, below(7) - 3, 1 + below(2), 0.5};
      const std::int64_t positions = 1 + below(4);
      return g.window(x, window, positions, 1 + below(3));
    }
    default: return g.map(ir::Function::neg, {x}, f32);
  }
}

}  // namespace

TEST_CASE("random stacks of views and windows match their definitions, whole and sampled") {
  std::mt19937 random(1);
  std::vector<double> values(60);
  std::iota(values.begin(), values.end(), 1);
  const std::vector<ir::Source> sources = {ir::dense_source({3, 4, 5}, values)};

  for (int trial = 0; trial < 300; ++trial) {
    ir::Graph g;
    NodeId x = g.input({"x", TensorSpec(f32, {3, 4, 5})});
    for (int step = 0; step < 5; ++step) x = random_step(g, x, random);
    const Shape shape = g[x].shape;
    const std::size_t dim = random() % shape.size();
    const NodeId sum = g.reduce(ir::Statistic::sum, x, {static_cast<int>(dim)}, f32);

    const std::int64_t inner = ir::row_major_strides(shape)[dim];
    std::vector<double> elements;
    std::vector<double> sums(static_cast<std::size_t>(ir::element_count(g[sum].shape)));
    for (std::int64_t i = 0; i < ir::element_count(shape); ++i) {
      elements.push_back(element(g, x, i));
      sums[static_cast<std::size_t>(i / inner / shape[dim] * inner + i % inner)] += elements.back();
    }
    CAPTURE(trial);
    const std::vector<ir::Results> results = ir::interpret(g, sources, {x, sum});
    REQUIRE(results[0].values == elements);
    REQUIRE(results[1].values == sums);
    const std::size_t chosen = random() % sums.size();
    const std::vector<std::int64_t> positions = {static_cast<std::int64_t>(chosen), 0};
    REQUIRE(ir::interpret_at(g, sources, sum, positions).values == std::vector{sums[chosen], sums[0]});
  }
}

TEST_CASE("groups longer than a chunk keep their moments under a large mean") {
  ir::Graph g;
  const NodeId x = g.input({"x", TensorSpec(f32, {5000})});
  const NodeId mean = g.reduce(ir::Statistic::mean, x, {0}, f32);
  const NodeId variance = g.reduce(ir::Statistic::variance, x, {0}, f32);
  std::vector<double> values(5000);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = 1e12 + (i < 2500 ? 3 : -3);
  const auto results = ir::interpret(g, {ir::dense_source({5000}, values)}, {mean, variance});
  CHECK(results[0].values[0] == 1e12);
  CHECK(results[1].values[0] == 9);
}
