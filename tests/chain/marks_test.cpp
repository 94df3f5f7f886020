// Marks of varying dimensions and constant inputs, and sizes that are formulas.

#include <fusechain/error.hpp>

#include "fixtures.hpp"
#include "support/catch.hpp"

namespace fusechain::testing {
namespace {

std::vector<std::int64_t> result_shape(const std::string& text, const std::string& specs) {
  return lowered(text, specs).outputs.at(0).spec.exact().shape().to_vector();
}

}  // namespace

TEST_CASE("marks print as text that reads back, and leave the order of the inputs alone") {
  Chain chain = Chain::parse("x -> linear(w, b) -> add(y)");
  chain.mark_varying("y", -2, "batch");
  chain.mark_varying("x", 0, "batch");
  chain.mark_constant("b");
  chain.mark_constant("w");
  const Chain again = Chain::parse(chain.to_string());
  CHECK(again.to_string() == chain.to_string());
  CHECK(again.constants() == std::vector<std::string>{"w", "b"});
  CHECK(Chain::parse("constant b; varying y(0=n); x -> linear(w, b) -> add(y)").inputs() == chain.inputs());
}

TEST_CASE("inputs and results may still be called varying or constant") {
  const Chain chain = Chain::parse("constant = varying -> relu; constant -> add(varying)");
  CHECK(chain.inputs() == std::vector<ChainInput>{{"varying"}});
  CHECK(chain.constants().empty());
}

TEST_CASE("sizes may be formulas of the varying extents") {
  using Shape = std::vector<std::int64_t>;
  const std::string marks = "varying x(0=b, 1=t); x -> ";
  CHECK(result_shape(marks + R"(reshape("b * t", 2, -1))", "f32:3x5x8") == Shape{15, 2, 4});
  CHECK(result_shape(marks + R"(reshape("t, 8*b"))", "f32:3x5x8") == Shape{5, 24});
  CHECK(result_shape(marks + R"(narrow(1, "t - 1", 1))", "f32:3x5x8") == Shape{3, 1, 8});
  CHECK(result_shape(R"(varying x(0=past), y(0="past + 1"); y -> add(x -> pad([0, 1])))", "f32:5 f32:4") == Shape{5});
}

TEST_CASE("a bad mark is refused with its cause") {
  const auto [text, specs, message] = GENERATE(table<std::string, std::string, std::string>({
      {"varying x(0=n), y(0=n); x -> add(y)", "f32:4x3 f32:1x3",
       R"("n" is 4 in dimension 0 of 'x', but "n" is 1 in dimension 0 of 'y')"},
      {R"(varying x(0=n), y(0="n + 1"); x -> add(y))", "f32:4 f32:4", R"(but "n + 1" is 4 in dimension 0 of 'y')"},
      {"varying x(2=n); x -> relu", "f32:4x3", "dimension 2 of 'x' is marked as \"n\", but the input has only 2"},
      {"varying x(-3=n); x -> relu", "f32:4x3", "dimension -3 of 'x'"},
      {"varying z(0=n); x -> relu", "f32:4", "no input 'z' to mark as varying"},
      {R"(varying x(0="2 * n"); x -> relu)", "f32:4", "under the name 'n'"},
      {R"(varying x(0="4"); x -> relu)", "f32:4", "needs a name"},
      {R"(varying x(0=batch); x -> reshape("bacth", 1))", "f32:4", "'batch'"},
      {R"(varying x(0=n); x -> reshape("n / 2", 2))", "f32:4", "expected '*', '+', '-' or ',', got '/ 2"},
      {"varying x(0=n); constant x; x -> relu", "f32:4", "cannot be both constant and varying"},
      {"constant m; x -> batch_norm(m, v, training=true)", "f32:4x3 f32:3 f32:3", "'m'"},
  }));
  CAPTURE(text);
  CHECK_THROWS_WITH(lowered(text, specs), ContainsSubstring(message));
  CHECK_THROWS_AS(lowered(text, specs), InputError);
}

}  // namespace fusechain::testing
