#include <algorithm>

#include "chain/fixtures.hpp"
#include "ir/elements.hpp"
#include "support/catch.hpp"

using namespace fusechain;

TEST_CASE("running statistics are updated in order") {
  const std::map<std::string, HostTensor> inputs = {
      {"x", {{f32, {2, 1}}, {2, 6}}}, {"m", {{f32, {1}}, {0}}}, {"v", {{f16, {1}}, {0}}}};
  const std::string train = "x -> batch_norm(m, v, training=true, momentum=0.5)\n";

  const Evaluation once = evaluate(Chain::parse(train), inputs);
  CHECK(once.updated.at("m").values == std::vector{2.0});
  CHECK(once.updated.at("v").values == std::vector{4.0});
  CHECK(once.updated.at("v").spec.dtype() == f16);

  const Evaluation twice =
      evaluate(Chain::parse("a = m -> neg\n" + train + "b = m -> neg\n" + train + "return a, b"), inputs);
  CHECK(twice.outputs.at("a").values == std::vector{0.0});
  CHECK(twice.outputs.at("b").values == std::vector{-2.0});
  CHECK(twice.updated.at("m").values == std::vector{3.0});

  CHECK(testing::lowered(train, "f32:0x4 f32:4 f32:4").updates.empty());
}

TEST_CASE("instance norm averages its statistics over the batch") {
  const Evaluation result =
      evaluate(Chain::parse("x -> instance_norm(m, v, momentum=1)"),
               {{"x", {{f32, {2, 1, 2}}, {0, 2, 3, 7}}}, {"m", {{f32, {1}}, {9}}}, {"v", {{f32, {1}}, {9}}}});
  CHECK(result.updated.at("m").values == std::vector{3.0});
  CHECK(result.updated.at("v").values == std::vector{5.0});
}

TEST_CASE("evaluate takes scalars, and checks what it is given") {
  const Chain chain = Chain::parse("x -> leaky_relu(slope)", {"slope"});
  const HostTensor x = {{f16, {2}}, {0.1, -2}};
  CHECK(evaluate(chain, {{"x", x}}, {{"slope", 0.25}}).outputs.at("out").values == std::vector{0.1, -0.5});
  CHECK_THROWS_WITH(evaluate(chain, {{"x", x}}), ContainsSubstring("the scalar 'slope', which was not given"));
  CHECK_THROWS_WITH(evaluate(chain, {{"x", x}}, {{"slop", 1}}), ContainsSubstring("did you mean 'slope'"));
  CHECK_THROWS_WITH(evaluate(chain, {{"x", {x.spec, {1}}}}, {{"slope", 1}}),
                    ContainsSubstring("needs 2 values, got 1"));
}

TEST_CASE("a chain that writes in place needs no output") {
  const Evaluation result = evaluate(Chain::parse("x -> narrow(0, 1, 2) -> copy_(y); return"),
                                     {{"x", {{f32, {4}}, {1, 2, 3, 4}}}, {"y", {{f32, {2}}, {8, 9}}}});
  CHECK(result.outputs.empty());
  CHECK(result.updated.at("x").values == std::vector<double>{1, 8, 9, 4});
}

TEST_CASE("integers never pass through a double") {
  const std::vector<std::int64_t> large = {(1LL << 60) + 1, INT64_MAX};
  const std::vector<std::int64_t> expected = {(1LL << 60) + 2, INT64_MIN};
  const Chain chain = Chain::parse("out = x -> add(1); half = x -> div(2); return out, half");
  CHECK(evaluate(chain, {{"x", {{int64, {2}}, {}, large}}}).outputs.at("out").integers == expected);

  const Evaluator evaluator(chain, {{"x", {{int64, {2}}, large.data()}}});
  const std::vector<std::int64_t> indices = {0, 1};
  CHECK(evaluator.integers_at("out", indices) == expected);
  CHECK_THROWS_WITH(evaluator.integers_at("half", indices), ContainsSubstring("has no integers"));
}

TEST_CASE("an evaluator reads typed, strided memory") {
  std::vector<std::uint16_t> memory;
  for (int i = 0; i < 8; ++i) ir::store_element(bf16, &memory.emplace_back(), 0, i);
  const Chain chain = Chain::parse("x -> sum(1)");
  const TensorSpec spec(bf16, {2, 3}, {1, 3});
  const Evaluator evaluator(chain, {{"x", {spec, memory.data()}}});
  CHECK(evaluator.results() == std::vector<std::string>{"out"});
  CHECK(evaluator.spec("out") == TensorSpec(bf16, {2}));
  CHECK(evaluator.at("out", std::vector<std::int64_t>{1, 0}) == std::vector{12.0, 9.0});
  CHECK(evaluator.sample("out").values == std::vector{9.0, 12.0});
  CHECK(evaluator.whole().outputs.at("out").values == std::vector{9.0, 12.0});
  CHECK_THROWS_WITH(evaluator.at("out", std::vector<std::int64_t>{2}), ContainsSubstring("no index 2"));
  CHECK_THROWS_WITH(evaluator.spec("y"), ContainsSubstring("no result 'y'"));
  CHECK_THROWS_WITH(Evaluator(chain, {{"x", {spec, {}}}}), ContainsSubstring("'x' is null"));
}

TEST_CASE("a sample equals the whole evaluation at its indices") {
  const Chain chain = Chain::parse("x -> sigmoid -> conv2d(w, padding=1) -> group_norm(2) -> max_pool2d(2)");
  const auto inputs = testing::wavy_inputs(chain, "f32:6x2x6x6 f32:4x2x3x3");
  std::map<std::string, HostView> views;
  for (const auto& [name, tensor] : inputs) {
    views[name] = {tensor.spec, [data = tensor.values.data()](std::int64_t offset) { return data[offset]; }};
  }
  const std::vector<double> whole = evaluate(chain, inputs).outputs.at("out").values;
  const Sample sample = Evaluator(chain, views).sample("out", 2e5);
  CHECK(sample.indices.size() > 4);
  CHECK(sample.indices.size() < whole.size());
  for (std::size_t i = 0; i < sample.indices.size(); ++i) {
    CHECK(sample.values[i] == whole[static_cast<std::size_t>(sample.indices[i])]);
  }
}

TEST_CASE("chosen elements of scans equal the whole evaluation") {
  const Chain chain = Chain::parse("x -> sigmoid -> cumsum(1) -> logcumsumexp(0) -> add(1)");
  const auto inputs = testing::wavy_inputs(chain, "f32:5x40x30");
  const HostTensor& x = inputs.at("x");
  const HostView view = {x.spec, [&](std::int64_t offset) { return x.values[static_cast<std::size_t>(offset)]; }};
  const std::vector<double> whole = evaluate(chain, inputs).outputs.at("out").values;
  const Sample sample = Evaluator(chain, {{"x", view}}).sample("out", 2e5);
  CHECK(sample.indices.size() < whole.size());
  for (std::size_t i = 0; i < sample.indices.size(); ++i) {
    CHECK(sample.values[i] == whole[static_cast<std::size_t>(sample.indices[i])]);
  }
}

TEST_CASE("a sample of a huge product reads only its groups") {
  std::int64_t reads = 0;
  const HostView::Reader reader = [&](std::int64_t offset) {
    ++reads;
    return static_cast<double>(offset % 7);
  };
  const Evaluator evaluator(Chain::parse("x -> linear(w) -> batch_norm(training=true)"),
                            {{"x", {{f32, {256, 64}}, reader}}, {"w", {{f32, {std::int64_t{1} << 32, 64}}, reader}}});
  const Sample sample = evaluator.sample("out", 1e5);
  CHECK(sample.indices.size() >= 256);
  CHECK(sample.indices.back() == evaluator.spec("out").elements() - 1);
  CHECK(reads <= 2e5);
}
