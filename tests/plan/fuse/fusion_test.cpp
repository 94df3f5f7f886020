// Chains lowered to the axes and stages of one kernel, before any schedule is chosen.
#include "plan/fuse/fusion.hpp"

#include <algorithm>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

using plan::Axes;

/// The kernel that grows from the chain's first Reduce or Contract.
plan::Fusion first_fusion(const ir::Graph& graph, const plan::Limits& limits = {}) {
  const auto root = std::ranges::find_if(graph.nodes(), ir::is_anchor);
  return plan::fuse(plan::Ledger(graph, true), static_cast<ir::NodeId>(root - graph.nodes().begin()), limits,
                    MatmulMode::tf32);
}

/// Smallest first, since the order of axes means nothing.
Axes extents(const plan::Kernel& kernel, plan::AxisSet set) {
  Axes sorted;
  for (const int axis : plan::members(set)) sorted.push_back(kernel.axes[axis]);
  std::ranges::sort(sorted);
  return sorted;
}

constexpr const char* kLinearGroupNormMin =
    "x -> linear(w, b) -> group_norm(512, g, beta) -> amin(dim=1, keepdim=true)"
    " | x=f32:1024x8192 w=f32:8192x8192 b=f32:8192 g=f32:8192 beta=f32:8192";

TEST_CASE("linear_groupnorm_min splits the features into groups, and reduces twice") {
  const plan::Fusion fusion = first_fusion(graph_of(kLinearGroupNormMin));
  const plan::Kernel& kernel = fusion.kernel;
  CHECK(fusion.operators == std::vector<std::string>{"linear", "group_norm", "amin"});
  CHECK(fusion.handovers.empty());
  CHECK(extents(kernel, kernel.product.value().depth) == Axes{8192});
  CHECK(extents(kernel, kernel.value_axes()) == Axes{16, 512, 1024});
  CHECK(kernel.stage_count() == 3);

  REQUIRE(kernel.reductions.size() == 2);
  const plan::Reduction& moments = kernel.reductions[0];
  CHECK(moments.combiner == ir::Combiner::moments);
  CHECK(moments.stage == 0);
  CHECK(extents(kernel, moments.reduced) == Axes{16});
  CHECK(extents(kernel, moments.kept) == Axes{512, 1024});
  const plan::Reduction& minimum = kernel.reductions[1];
  CHECK(minimum.combiner == ir::Combiner::min);
  CHECK(minimum.stage == 1);
  CHECK(extents(kernel, minimum.reduced) == Axes{16, 512});
  REQUIRE(kernel.stores.size() == 1);
  CHECK(kernel.stores[0].access.varies() == minimum.kept);
}

TEST_CASE("a reduction that ends in partials leaves the store to the next launch") {
  const ir::Graph graph = graph_of(kLinearGroupNormMin);
  const ir::NodeId minimum = first_fusion(graph).reduction_nodes.at(1).at(0);
  const plan::Kernel kernel = first_fusion(graph, {.excluded = {}, .split = {minimum}}).kernel;
  REQUIRE(kernel.reductions.size() == 2);
  CHECK_FALSE(kernel.reductions[0].is_split);
  CHECK(kernel.reductions[1].is_split);
  CHECK(kernel.stores.empty());
}

TEST_CASE("conv_groupnorm_maxpool splits 126 raggedly: the norm sees all of it, and the pool 124") {
  const plan::Fusion fusion =
      first_fusion(graph_of("x -> conv2d(w, b) -> group_norm(16, g, beta) -> max_pool2d(4) -> clamp(0, 1)"
                            " | x=f32:128x8x128x128 w=f32:64x8x3x3 b=f32:64 g=f32:64 beta=f32:64"));
  const plan::Kernel& kernel = fusion.kernel;
  CHECK(fusion.operators == std::vector<std::string>{"conv2d", "group_norm", "max_pool2d", "clamp"});
  CHECK(fusion.handovers.empty());
  CHECK(extents(kernel, kernel.product.value().depth) == Axes{3, 3, 8});
  CHECK(extents(kernel, kernel.value_axes()) == Axes{4, 4, 4, 16, 32, 32, 128});
  CHECK(kernel.stage_count() == 3);

  REQUIRE(kernel.reductions.size() == 2);
  const plan::Reduction& moments = kernel.reductions[0];
  CHECK(extents(kernel, moments.reduced) == Axes{4, 4, 4, 32, 32});
  REQUIRE(moments.bounds.size() == 2);
  for (const plan::Bound& bound : moments.bounds) {
    CHECK(extents(kernel, bound.position.varies()) == Axes{4, 32});
    CHECK(bound.extent == 126);
  }

  const plan::Reduction& pool = kernel.reductions[1];
  CHECK(pool.combiner == ir::Combiner::max);
  CHECK(pool.stage == 1);
  CHECK(extents(kernel, pool.reduced) == Axes{4, 4});
  REQUIRE(kernel.stores.size() == 1);
  REQUIRE(kernel.stores[0].access.bounds.size() == 2);
  for (const plan::Bound& bound : kernel.stores[0].access.bounds) {
    CHECK(extents(kernel, bound.position.varies()) == Axes{32});
    CHECK(bound.extent == 124 / 4);
  }
}

TEST_CASE("axes are matched by identity, not by extent") {
  const plan::Fusion same = first_fusion(graph_of("x -> sub(x -> mean(1, keepdim=true)) | x=f32:64x64"));
  CHECK(same.sinks.size() == 1);
  const plan::Fusion crossed =
      first_fusion(graph_of("x -> matmul(x) -> add(x -> matmul(x) -> transpose(0, 1)) | x=f32:64x64"));
  CHECK(crossed.sinks.empty());
  CHECK_FALSE(crossed.handovers.empty());
  CHECK_FALSE(crossed.cuts.empty());
}

}  // namespace
}  // namespace fusechain::test
