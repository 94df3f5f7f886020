// Affine positions, and carrying them through views.
#include "plan/kernel/indexing.hpp"

#include "support/catch.hpp"

namespace fusechain::plan {
namespace {

Affine axis(int number, std::int64_t stride = 1) { return Affine::of_axis(number, stride); }

ir::NodeId add_input(ir::Graph& graph, const ir::Shape& shape) {
  return graph.input({"x", TensorSpec(f32, ir::numbers_of(shape))});
}

/// The index that `carry` gives once the domain has the axes it asks for.
template <class Carry>
std::optional<Index> after_splits(Domain& domain, Carry carry) {
  while (true) {
    try {
      return carry(domain.index(), domain.axes());
    } catch (const SplitAxis& request) {
      REQUIRE(domain.split(request));
    }
  }
}

Affine row_major(const Index& index, const ir::Shape& shape) {
  Affine flat;
  for (std::size_t dim = 0; dim < shape.size(); ++dim) flat = flat * shape[dim] + index[dim];
  return flat;
}

TEST_CASE("affine functions add, scale and know their range") {
  const Axes axes{4, 5, 6};
  const Affine function = axis(0, 10) + axis(2, -3) + Affine(7);
  CHECK(function.varies() == set_of({0, 2}));
  CHECK(function.axes_by_stride() == std::vector{2, 0});
  CHECK(function.lowest(axes) == 7 - 15);
  CHECK(function.highest(axes) == 7 + 30);
  CHECK(function.stride(40) == 0);
  CHECK(function + axis(2, 3) == axis(0, 10) + Affine(7));
  CHECK(function + function * -1 == Affine());
  CHECK(point_count(axes, function.varies()) == 24);
  CHECK(members(only(63) | only(1)) == std::vector{1, 63});
}

TEST_CASE("a bound is kept once, and only if it can fail") {
  const Axes axes{8};
  Bounds bounds;
  require(bounds, {axis(0), 8}, axes);
  CHECK(bounds.empty());
  for (int repeat = 0; repeat < 2; ++repeat) {
    require(bounds, {axis(0), 7}, axes);
    require(bounds, {axis(0) + Affine(-1), 8}, axes);
  }
  CHECK(bounds.size() == 2);
}

TEST_CASE("axes that are adjacent in memory form one span") {
  const std::vector<Span> found = spans(axis(0) + axis(1, 4) + axis(2, 32), {0, 1, 2}, {4, 5, 6});
  REQUIRE(found.size() == 2);
  CHECK(Axes{found[0].unit, found[0].extent, found[0].stride} == Axes{1, 20, 1});
  CHECK(Axes{found[1].unit, found[1].extent, found[1].stride} == Axes{20, 6, 32});
}

TEST_CASE("only the slowest axis of a dimension splits raggedly") {
  Domain domain({1, 126});
  CHECK(domain.axes() == Axes{126});
  REQUIRE(domain.split({0, 4}));
  CHECK(domain.axes() == Axes{4, 32});
  CHECK(domain.index() == Index{Affine(), axis(0) + axis(1, 4)});
  CHECK_FALSE(domain.split({0, 3}));
  CHECK(domain.axes() == Axes{4, 32});
}

TEST_CASE("an index covers a shape if it names each element once") {
  const Axes axes{4, 3};
  CHECK(covers({axis(0) + axis(1, 4)}, {12}, axes));
  CHECK(covers({axis(0) + axis(1, 4)}, {10}, axes));
  CHECK_FALSE(covers({axis(0) + axis(1, 4)}, {13}, axes));
  CHECK_FALSE(covers({axis(0) + axis(1, 3)}, {10}, axes));
  CHECK_FALSE(covers({axis(0) + Affine(1)}, {4}, axes));
  CHECK_FALSE(covers({axis(0), axis(0)}, {4, 4}, axes));
}

TEST_CASE("a reshape keeps each element's row-major position, in both directions") {
  const std::vector<ir::Shape> shapes{{48}, {2, 24}, {4, 1, 12}, {8, 6}, {2, 2, 2, 6, 1}, {1, 16, 3}};
  for (const ir::Shape& from : shapes) {
    for (const ir::Shape& to : shapes) {
      if (from == to) continue;
      CAPTURE(from, to);
      ir::Graph graph;
      const ir::NodeId node = graph.reshape(add_input(graph, from), to);
      Domain result(to);
      const auto pulled = after_splits(
          result, [&](const auto& index, const auto& axes) { return pull_index(graph, node, index, axes); });
      CHECK(row_major(pulled.value(), from) == row_major(result.index(), to));
      CHECK(covers(pulled.value(), from, result.axes()));
      Domain source(from);
      const auto pushed = after_splits(
          source, [&](const auto& index, const auto& axes) { return push_index(graph, node, index, axes); });
      CHECK(row_major(pushed.value(), to) == row_major(source.index(), from));
    }
  }
}

TEST_CASE("a reshape between shapes without common factors has no index") {
  ir::Graph graph;
  const ir::NodeId node = graph.reshape(add_input(graph, {2, 3}), {3, 2});
  const Domain domain({3, 2});
  CHECK_FALSE(pull_index(graph, node, domain.index(), domain.axes()).has_value());
}

TEST_CASE("permutes, slices, expansions and windows move positions as they are defined") {
  ir::Graph graph;
  const ir::NodeId x = add_input(graph, {4, 1, 9});
  const Axes axes{2, 2, 2, 2};
  const Index index{axis(0), axis(1), axis(2)};
  const ir::NodeId permuted = graph.permute(x, {2, 0, 1});
  CHECK(pull_index(graph, permuted, index, axes) == Index{axis(1), axis(2), axis(0)});
  CHECK(pull_index(graph, graph.expand(x, {4, 2, 9}), index, axes) == Index{axis(0), Affine(), axis(2)});
  const ir::NodeId sliced = graph.slice(x, {1, 0, 0}, {2, 1, 9});
  CHECK(pull_index(graph, sliced, index, axes) == Index{axis(0) + Affine(1), axis(1), axis(2)});
  const ir::NodeId window = graph.window(x, {.dim = 2, .stride = 3, .dilation = 2, .offset = -1}, 3, 2);
  CHECK(pull_index(graph, window, {axis(0), axis(1), axis(2), axis(3)}, axes) ==
        Index{axis(0), axis(1), axis(2, 3) + axis(3, 2) + Affine(-1)});

  const Domain domain({4, 1, 9});
  CHECK(push_index(graph, permuted, domain.index(), domain.axes()) == Index{axis(0), axis(1), Affine()});
  CHECK_FALSE(push_index(graph, window, domain.index(), domain.axes()).has_value());
}

}  // namespace
}  // namespace fusechain::plan
