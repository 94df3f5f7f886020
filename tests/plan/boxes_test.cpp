// How TMA fetches the operands of a product.
#include "plan/planned.hpp"
#include "plan/schedule/schedule.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

struct Operands {
  plan::Boxes input;
  plan::Boxes weight;
};

Operands boxes_of(const std::string& chain, int rows, const std::string& words, const std::string& dtype = "bf16") {
  const plan::Plan planned = plan_of(fmt::format("{0} | x={1}:{2}x4096 w={1}:8192x4096", chain, dtype, rows),
                                     on("sm_90", MatmulMode::split, "as-written " + words));
  const plan::ProductSchedule* product = plan::launches_in(planned.steps).back()->kernel->schedule.product();
  REQUIRE(product != nullptr);
  const plan::Boxes a = product->a.boxes.value();
  const plan::Boxes b = product->b.boxes.value();
  return product->swapped ? Operands{b, a} : Operands{a, b};
}

constexpr const char* kLinear = "x -> linear(w)";
constexpr const char* kDirect = "tile=128x256 cluster=1x1 direct";

TEST_CASE("several tiles share a weight that leaves L2 first only if they are neighbours that start together") {
  const std::string after_norm = "x -> rms_norm([4096]) -> linear(w)";
  CHECK(boxes_of(kLinear, 384, kDirect).weight.read_once);
  CHECK(boxes_of(after_norm, 128, kDirect).weight.read_once);
  CHECK_FALSE(boxes_of(after_norm, 384, kDirect).weight.read_once);
  CHECK(boxes_of(kLinear, 192, "tile=128x192 cluster=1x1 swapped").weight.read_once);
  CHECK_FALSE(boxes_of(kLinear, 384, "tile=128x192 cluster=1x1 swapped").weight.read_once);
}

TEST_CASE("a tile that reaches far past the end takes boxes that leave few rows to fill") {
  const auto [rows, box] = GENERATE(table<int, int>({{257, 16}, {288, 32}, {320, 64}, {380, 128}, {384, 128}}));
  const Operands boxes = boxes_of(kLinear, rows, kDirect);
  CHECK(boxes.input.rows == box);
  CHECK(boxes.input.may_lie_past_end == (box < 128));
  CHECK(boxes.weight.rows == 256);
  CHECK_FALSE(boxes.weight.may_lie_past_end);
}

TEST_CASE("a loop that splits keeps its boxes whole, and repeats one that lies past the end") {
  const Operands boxes = boxes_of(kLinear, 257, "tile=128x128 cluster=2x1 swapped", "f32");
  CHECK(boxes.input.rows == 64);
  CHECK(boxes.input.may_lie_past_end);
}

}  // namespace
}  // namespace fusechain::test
