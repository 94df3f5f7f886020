#include "ir/graph.hpp"

#include <limits>
#include <stdexcept>

#include "ir/layout.hpp"
#include "support/catch.hpp"

using namespace fusechain;
using ir::Function;
using ir::NodeId;

TEST_CASE("equal nodes are shared and idle views vanish") {
  ir::Graph g;
  const NodeId x = g.input({"x", TensorSpec(f32, {2, 3})});
  const NodeId first = g.map(Function::exp, {x}, f32);
  CHECK(g.map(Function::exp, {x}, f32) == first);
  CHECK(g.map(Function::exp, {x}, f16) != first);
  CHECK(g.constant(0.0, {}, f32) != g.constant(-0.0, {}, f32));
  CHECK(g.reshape(g.reshape(x, {6}), {2, 3}) == x);
  CHECK(g.permute(g.permute(x, {1, 0}), {1, 0}) == x);
  CHECK(g.expand(x, {2, 3}) == x);
  CHECK(g.slice(x, {0, 0}, {2, 3}) == x);
  CHECK(g.map(Function::identity, {x}, f32) == x);
  CHECK(g.window(x, {.dim = 1}, 3, 1) == g.reshape(x, {2, 3, 1}));
}

TEST_CASE("constants and empty tensors fold") {
  ir::Graph g;
  const NodeId two = g.expand(g.constant(2, {1}, f32), {4});
  CHECK(g.map(Function::mul, {two, two}, f32) == g.constant(4, {4}, f32));

  const NodeId empty = g.input({"empty", TensorSpec(f32, {0, 3})});
  CHECK(g.reduce(ir::Statistic::max, empty, {0}, f32) ==
        g.constant(-std::numeric_limits<double>::infinity(), {1, 3}, f32));
  CHECK(g.contract(empty, empty, {{0}, {}}, f32) == g.constant(0, {1, 3}, f32));
  CHECK(g.window(empty, {.dim = 0, .fill = 7}, 1, 2) == g.constant(7, {1, 2, 3}, f32));
}

TEST_CASE("a map of expanded operands is computed on the small shape") {
  ir::Graph g;
  const NodeId row = g.expand(g.input({"row", TensorSpec(f32, {1, 1, 3})}), {5, 2, 3});
  const NodeId column = g.expand(g.input({"column", TensorSpec(f32, {1, 2, 1})}), {5, 2, 3});
  const NodeId sum = g.map(Function::add, {row, column}, f32);
  REQUIRE(g[sum].as<ir::View>() != nullptr);
  CHECK(g[sum].shape == ir::Shape{5, 2, 3});
  CHECK(g[g[sum].operands[0]].shape == ir::Shape{1, 2, 3});
}

TEST_CASE("a mismatch of shapes is a bug") {
  ir::Graph g;
  const NodeId x = g.input({"x", TensorSpec(f32, {2, 3})});
  CHECK_THROWS_AS(g.reshape(x, {5}), std::logic_error);
  CHECK_THROWS_AS(g.expand(x, {4, 3}), std::logic_error);
  CHECK_THROWS_AS(g.slice(x, {1, 0}, {2, 3}), std::logic_error);
  CHECK_THROWS_AS(g.map(Function::add, {x, g.permute(x, {1, 0})}, f32), std::logic_error);
  CHECK_THROWS_AS(g.reduce(ir::Statistic::sum, x, {1, 0}, f32), std::logic_error);
}

TEST_CASE("natural strides follow the inputs") {
  ir::Graph g;
  const NodeId image = g.input({"image", TensorSpec(f32, {2, 3, 4, 4}, channels_last)});
  const NodeId padded = g.input({"padded", TensorSpec(f32, {2, 3}, {1, 8})});
  const NodeId repeated = g.input({"repeated", TensorSpec(f32, {2, 3}, {0, 1})});
  CHECK(ir::natural_spec(g, g.map(Function::neg, {image}, f16)) == TensorSpec(f16, {2, 3, 4, 4}, channels_last));
  CHECK(ir::natural_spec(g, g.slice(image, {0, 0, 0, 0}, {2, 3, 2, 2})).exact().is(channels_last));
  CHECK(ir::natural_spec(g, g.permute(image, {0, 1, 3, 2})).exact().is(contiguous));
  CHECK(ir::natural_spec(g, g.map(Function::add, {repeated, padded}, f32)).exact().strides() == Dims{1, 2});
  CHECK(ir::natural_strides(g, g.reshape(padded, {1, 1, 1, 1, 1, 1, 1, 2, 3})) == ir::Shape{6, 6, 6, 6, 6, 6, 6, 3, 1});
}
