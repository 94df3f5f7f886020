// Lookups, concatenations and writes cut no chain, and move no more memory than they must.
#include <ctime>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

double mebibytes_moved(const std::string& line) {
  double total = 0;
  for (const LaunchInfo& launch : launches(line)) total += static_cast<double>(launch.bytes_moved) / kMiB;
  return total;
}

TEST_CASE("an embedding, a rotary embedding, a dropout and a reversed scan are one launch with their neighbours") {
  for (const char* line : {
           "ids -> embedding(table) -> add(places) -> layer_norm([1024], g, b)"
           " | ids=int64:128x512 table=bf16:30522x1024 places=bf16:512x1024 g=bf16:1024 b=bf16:1024",
           "a, b = x -> chunk(2, -1); [b -> neg, a] -> cat(-1) -> mul(sin) -> add(x -> mul(cos))"
           " | x=bf16:8x32x4096x128 cos=bf16:4096x128 sin=bf16:4096x128",
           "x -> dropout(0.1, seed=seed) -> add(r) -> layer_norm([1024]) | x=f32:4096x1024 r=f32:4096x1024 seed=int64",
           "x -> flip(1) -> cumsum(1) -> flip(1) | x=f32:4096x4096",
           "values, indices = x -> max(1) | x=f32:4096x4096",
       }) {
    CAPTURE(line);
    CHECK(launches(line).size() == 1);
  }
}

TEST_CASE("a loss over classes reads its logits once") {
  const std::string loss =
      GENERATE("cross_entropy(t)", "cross_entropy(t, label_smoothing=0.1)", "log_softmax(1) -> nll_loss(t)");
  CAPTURE(loss);
  CHECK(mebibytes_moved("x -> " + loss + " | x=f32:8192x32768 t=int64:8192") == Approx(1024).margin(1));
}

TEST_CASE("a write to a cache touches only its part") {
  const std::string write = GENERATE("narrow(2, 1000, 256) -> copy_(k)", "index_copy_(2, at, k)");
  const std::string line =
      "input at; cache -> " + write + "; return | cache=f32:8x8x4096x128 k=f32:8x8x256x128 at=int64:256";
  CAPTURE(line);
  CHECK(launches(line).size() == 1);
  CHECK(mebibytes_moved(line) == Approx(2 * 8).margin(0.1));
}

TEST_CASE("a product stores its result straight into a slice of a cache") {
  const std::vector<LaunchInfo> planned = launches(
      "cache -> narrow(1, 1024, 512) -> copy_(x -> linear(w)); return"
      " | cache=bf16:8x4096x1024 x=bf16:8x512x1024 w=bf16:1024x1024");
  REQUIRE(planned.size() == 1);
  CHECK(planned[0].family == "contract");
  CHECK(planned[0].bytes_moved == (8 + 2 + 8) * kMiB);
}

TEST_CASE("a concatenation of 1000 tensors plans quickly, and moves each at most twice") {
  std::string names;
  std::string specs;
  for (int i = 0; i < 1000; ++i) {
    names += fmt::format("x{},", i);
    specs += fmt::format(" x{}=f32:1024x256", i);
  }
  const std::clock_t start = std::clock();
  CHECK(mebibytes_moved("[" + names + "] -> cat(1) -> relu |" + specs) <= 4 * 1000);
  CHECK(std::clock() - start < 5 * CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace fusechain::test
