// The shapes of lowered graphs that the planner relies on.
#include <algorithm>

#include "chain/fixtures.hpp"
#include "support/catch.hpp"

using namespace fusechain;
using testing::lowered;

namespace {

/// The Maps, Reduces and Contracts that the first output depends on, in order, with any dtype but f32.
std::string outline(const ir::Graph& graph) {
  std::vector<bool> live(graph.nodes().size());
  live[static_cast<std::size_t>(graph.outputs[0].node)] = true;
  std::string text;
  for (std::size_t i = live.size(); i-- > 0;) {
    if (!live[i]) continue;
    const ir::Node& node = graph.nodes()[i];
    for (const ir::NodeId operand : node.operands) live[static_cast<std::size_t>(operand)] = true;
    std::string word = node.as<ir::Contract>() != nullptr ? "contract" : "";
    if (const auto* map = node.as<ir::Map>()) word = ir::row_of(map->function).name;
    if (const auto* reduce = node.as<ir::Reduce>()) word = to_string(reduce->statistic);
    if (word.empty()) continue;
    if (node.dtype != f32) word += ':' + std::string(to_string(node.dtype));
    text.insert(0, text.empty() ? word : word + " ");
  }
  return text;
}

}  // namespace

TEST_CASE("only an operator's last node has its dtype") {
  CHECK(outline(lowered("x -> silu", "f16:4")) == "sigmoid mul:f16");
  CHECK(outline(lowered("x -> group_norm(2)", "bf16:2x4x3")) == "mean variance sub add rsqrt mul:bf16");
  CHECK(outline(lowered("x -> sum(1)", "f16:2x4")) == "sum:f16");
  CHECK(outline(lowered("x -> linear(w, b)", "f16:2x4 f16:3x4 f32:3")) == "contract:f16 add:f16");
  CHECK(outline(lowered("x -> gt(0) -> mul(1)", "f16:4")) == "less:bool identity");
}

TEST_CASE("exact no-ops and small powers simplify") {
  CHECK(outline(lowered("x -> mul(1) -> div(1) -> pow(1)", "f16:4")).empty());
  CHECK(outline(lowered("x -> pow(2) -> pow(-0.5) -> pow(1.5)", "f32:4")) == "mul rsqrt pow");
  CHECK(outline(lowered("x -> avg_pool1d(3, padding=1)", "f32:1x6")) == "sum short_div");
}

TEST_CASE("a convolution contracts windows, and keeps channels-last") {
  const ir::Graph graph =
      lowered("x -> conv2d(w, groups=2) -> group_norm(3) -> max_pool2d(2)", "f32:5x4x9x10:channels_last f32:6x2x2x3");
  const auto product = std::find_if(graph.nodes().begin(), graph.nodes().end(),
                                    [](const ir::Node& node) { return node.as<ir::Contract>() != nullptr; });
  REQUIRE(product != graph.nodes().end());
  CHECK(product->origin == "conv2d");
  CHECK(graph[product->operands[0]].shape == ir::Shape{5, 2, 3, 2, 8, 2, 8, 3});
  CHECK(product->as<ir::Contract>()->dims == std::vector{3, 5, 7});
  CHECK(to_string(graph.outputs[0].spec.exact()) == "f32:5x6x4x4:channels_last");
}

TEST_CASE("inputs keep their order, and given specs are checked") {
  const Chain chain = Chain::parse("input unused, image; scalar s; image -> mul(s)");
  const chain::Specs inputs = testing::specs_of(chain, "f32:1 f32:2x3");
  const TensorSpec strided(f16, {2, 3}, {1, 4});
  const ir::Graph graph = api::lower(chain, inputs, {{"out", strided}});
  REQUIRE(graph.inputs.size() == 3);
  CHECK(graph.inputs[0].name == "unused");
  CHECK(graph.inputs[2].is_scalar);
  CHECK(graph.outputs[0].spec == strided);

  CHECK_THROWS_WITH(api::lower(chain, inputs, {{"out", {f32, {3, 2}}}}), ContainsSubstring("has the shape [2, 3]"));
  CHECK_THROWS_WITH(api::lower(chain, inputs, {{"out", {f32, {2, 3}, {0, 1}}}}), ContainsSubstring("overlap"));
  CHECK_THROWS_WITH(api::lower(chain, inputs, {{"otu", strided}}), ContainsSubstring("did you mean 'out'"));
  CHECK_THROWS_WITH(api::lower(chain, {{"imgae", strided}}), ContainsSubstring("did you mean 'image'"));
  CHECK_THROWS_WITH(api::lower(chain, {{"s", strided}}), ContainsSubstring("'s' is a scalar"));
}
