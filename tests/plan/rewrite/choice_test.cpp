// Where another way to compute a product, or to place its statistics, wins.
#include "plan/planned.hpp"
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

}  // namespace
}  // namespace fusechain::test
