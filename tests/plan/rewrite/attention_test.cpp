#include <algorithm>

#include "plan/planned.hpp"
#include "plan/schedule/schedule.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

constexpr const char* kHeads = " | q=bf16:8x512x64 k=bf16:8x512x64 v=bf16:8x512x64";
constexpr const char* kScores = "s = q -> matmul(k -> transpose(1, 2)); ";

bool attends(const std::string& line) {
  return std::ranges::count(launches(line), "attention", &LaunchInfo::family) > 0;
}

plan::Scores scores_of(const std::string& line) {
  return plan_of(line).launches().back()->kernel->kernel.attention.value().scores;
}

TEST_CASE("attention is one launch only where nothing else needs its scores") {
  const std::string scores = kScores;
  CHECK(launches(scores + "s -> softmax(-1) -> matmul(v)" + kHeads).size() == 1);
  CHECK(launches(scores + "p = s -> softmax(-1); p -> matmul(v) -> add(p -> matmul(k))" + kHeads).size() == 2);
  CHECK_FALSE(attends(scores + "p = s -> softmax(-1); o = p -> matmul(v); return p, o" + kHeads));
  CHECK_FALSE(attends(scores + "s -> softmax(1) -> matmul(v)" + kHeads));
  CHECK_FALSE(attends(scores + "s -> softmax(-1) -> square -> matmul(v)" + kHeads));
  CHECK_FALSE(
      attends(scores + R"(s -> softmax(-1) -> cast("bf16") -> matmul(v) | q=f32:64x64 k=f32:1x64x64 v=bf16:64x64)"));
}

TEST_CASE("the workspace of attention does not grow with the square of its length") {
  const std::string sdpa = "q -> scaled_dot_product_attention(k, v) | ";
  CHECK(plan_of(sdpa + "q=bf16:32x65536x128 k=bf16:32x65536x128 v=bf16:32x65536x128").workspace_bytes == 0);
  const plan::Plan decoding = plan_of(sdpa + "q=bf16:8x1x128 k=bf16:8x65536x128 v=bf16:8x65536x128");
  CHECK(decoding.launches().size() == 2);
  CHECK(decoding.workspace_bytes < kMiB);
}

TEST_CASE("masks of coordinates and of keys skip tiles, and a mask of both cannot") {
  const std::string sdpa = "q -> scaled_dot_product_attention(k, v, ";
  CHECK(scores_of(sdpa + "is_causal=true)" + kHeads).is_hidden);
  CHECK(scores_of(sdpa + "m)" + kHeads + " m=bool:8x1x512").is_hidden);
  CHECK_FALSE(scores_of(sdpa + "m)" + kHeads + " m=bool:512x512").clear_logit);
}

TEST_CASE("attention may write over its queries, and not over its keys") {
  const plan::Plan plan = plan_of(std::string("q -> scaled_dot_product_attention(k, v)") + kHeads);
  CHECK(plan.in_place.allows(0, 0));
  CHECK_FALSE(plan.in_place.allows(0, 1));
}

TEST_CASE("heads are stored as the next product reads them") {
  const auto all = launches("q -> scaled_dot_product_attention(k, v) -> transpose(0, 1) -> flatten(1) -> linear(w)" +
                            std::string(kHeads) + " w=bf16:4096x512");
  REQUIRE(all.size() == 2);
  CHECK(all[1].schedule.starts_with("hopper"));
}

}  // namespace
}  // namespace fusechain::test
