// Where another way to compute a product, or to place its statistics, wins.
#include <array>

#include "plan/planned.hpp"
#include "plan/rewrite/regions.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

TEST_CASE("a statistic that would force a small tile on its product gets a launch of its own") {
  const std::string operands = " | x=bf16:1024x8192 w=bf16:8192x8192";
  const std::vector<LaunchInfo> all = launches("x -> linear(w) -> batch_norm(training=true) -> softmax(1)" + operands);
  REQUIRE(all.size() == 2);
  CHECK(all[0].residency.size() == 1);
  CHECK(all[1].operators == Words{"softmax"});
  // Deferring this one would write a product that is otherwise only reduced.
  const plan::Options deferred = on("sm_90", MatmulMode::split, "deferred");
  CHECK(launches("x -> linear(w) -> logsumexp(1)" + operands, deferred)[0].residency.size() == 1);
}

TEST_CASE("a norm that only a pool reads is never written") {
  const std::string line = "x -> group_norm(8) -> relu -> max_pool2d(2) | x=bf16:64x96x112x112";
  const std::vector<LaunchInfo> all = launches(line);
  REQUIRE(all.size() == 2);
  CHECK(all[1].operators == Words{"group_norm", "relu", "max_pool2d"});
  CHECK(plan_of(line).workspace_bytes < kMiB);
}

TEST_CASE("a product with few tiles and a long K is split among blocks, with its epilogue after the sum") {
  const std::vector<LaunchInfo> all = launches("x -> linear(w) -> relu | x=bf16:128x32768 w=bf16:256x32768");
  REQUIRE(all.size() == 2);
  CHECK(all[0].blocks >= 64);
  CHECK(all[1].operators == Words{"linear", "relu"});
}

TEST_CASE("a pointwise prologue fuses into a product of one row") {
  const std::vector<LaunchInfo> all =
      launches("x -> mul(g) -> linear(w) -> relu | x=f32:1x4096 g=f32:4096 w=f32:4096x4096");
  REQUIRE(all.size() == 1);
  CHECK(all[0].operators == Words{"mul", "linear", "relu"});
}

Words schedules_of(const std::string& line, const plan::Options& options = {}) {
  Words all;
  for (const LaunchInfo& launch : launches(line, options))
    all.push_back(launch.schedule + " " + std::to_string(launch.blocks));
  return all;
}

TEST_CASE("each product of a chain is computed as it would be alone") {
  // The first wants split-K, the second could have it and is faster without, and the third is streamed.
  const std::array<std::string, 3> tensors = {" x0=bf16:128x32768 w0=bf16:256x32768",
                                              " x1=bf16:1024x512 w1=bf16:1024x512", " x2=f32:1x4096 w2=f32:4096x4096"};
  Words apart;
  for (int i = 0; i < 3; ++i) {
    const Words alone = schedules_of(fmt::format("x{0} -> linear(w{0}) -> relu |{1}", i, tensors.at(i)));
    apart.insert(apart.end(), alone.begin(), alone.end());
  }
  const std::string together =
      "a = x0 -> linear(w0) -> relu; b = x1 -> linear(w1) -> relu; c = x2 -> linear(w2) -> relu; return a, b, c |" +
      tensors[0] + tensors[1] + tensors[2];
  CHECK(apart.size() == 4);
  CHECK(schedules_of(together) == apart);
  CHECK(schedules_of(together, on("sm_90", MatmulMode::split, "split-k")).size() > apart.size());
  CHECK(schedules_of(together, on("sm_90", MatmulMode::tf32, "as-written")).size() == 3);
}

TEST_CASE("each launch takes the one of several names that it can") {
  const std::vector<LaunchInfo> all = launches("x -> softmax(1) -> linear(w) | x=bf16:1024x512 w=bf16:1024x512",
                                               on("sm_90", MatmulMode::split, "portable ;; block;"));
  REQUIRE(all.size() == 2);
  CHECK(all[0].schedule.starts_with("block"));
  CHECK(all[1].schedule.starts_with("portable"));
}

TEST_CASE("a form and a schedule can be asked for together") {
  const std::vector<LaunchInfo> all =
      launches("x -> linear(w) | x=bf16:1024x512 w=bf16:1024x512", on("sm_90", MatmulMode::split, "split-k portable"));
  REQUIRE(all.size() == 2);
  CHECK(all[0].schedule.starts_with("portable"));
}

TEST_CASE("a close call goes to the shorter sums in the mode fma") {
  CHECK(launches("x -> linear(w) | x=f32:512x4096 w=f32:2048x4096", on("sm_90", MatmulMode::fma)).size() == 2);
}

TEST_CASE("a product that feeds another is split without it") {
  const std::vector<LaunchInfo> all =
      launches("x -> linear(w) -> relu -> linear(v) | x=bf16:128x65536 w=bf16:512x65536 v=bf16:8192x512");
  REQUIRE(all.size() == 3);
  CHECK(all[1].family == "reduce");
  CHECK(all[2].family == "contract");
}

TEST_CASE("layers have one structure if they differ only in their names, and their own buffers all the same") {
  const ir::Graph graph = graph_of(
      "x -> linear(a) -> relu -> linear(b) -> relu -> linear(c) -> relu -> linear(d) -> gelu -> linear(a) | "
      "x=bf16:64x64 a=bf16:64x64 b=bf16:64x64 c=bf16:64x64 d=bf16:64x64");
  const plan::Regions regions(graph);
  REQUIRE(regions.count() == 6);
  CHECK(regions.structure(2) == regions.structure(3));
  CHECK(regions.structure(3) != regions.structure(4));

  const plan::Plan planned = plan::make_plan(graph, on("sm_80"));
  const std::vector<const plan::Launch*> all = planned.launches();
  CHECK(all.at(1)->alternatives == all.at(2)->alternatives);  // the very same list
  CHECK(std::get<plan::PointerArgument>(all[1]->arguments[1]).buffer !=
        std::get<plan::PointerArgument>(all[2]->arguments[1]).buffer);
}

}  // namespace
}  // namespace fusechain::test
