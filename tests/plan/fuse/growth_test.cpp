// A longer chain has more kernels, and not larger ones.
#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include <fusechain/error.hpp>
#include <fusechain/runtime.hpp>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

/// `layer` over and over, with its number for {0}, from `h = x` on. Every input is a matrix of 64 x 64.
plan::Plan repeated(const char* layer, int count, const std::string& start = "x") {
  std::string text = fmt::format("h = {}\n", start);
  for (int i = 0; i < count; ++i) text += fmt::format(fmt::runtime(layer), i) + '\n';
  const Chain chain = Chain::parse(text + "return h");
  chain::Specs specs;
  for (const ChainInput& input : chain.inputs()) specs[input.name] = {bf16, {64, 64}};
  return plan::make_plan(api::lower(chain, specs), {});
}

std::size_t longest_source(const plan::Plan& planned) {
  std::size_t longest = 0;
  for (const codegen::Source& source : api::sources_of(planned)) longest = std::max(longest, source.text.size());
  return longest;
}

constexpr const char* kStencil =
    "p = h -> pad([1, 1, 1, 1]); h = h -> add(p -> narrow(0, 0, 64) -> narrow(1, 1, 64))"
    " -> add(p -> narrow(0, 2, 64) -> narrow(1, 1, 64)) -> add(p -> narrow(0, 1, 64) -> narrow(1, 0, 64))";

TEST_CASE("kernels stop growing with their chain") {
  const char* layer =
      GENERATE(as<const char*>(), "h = h -> add(x{0})", "h = h -> sin", "h = h -> pad([1, -1])", kStencil,
               "h = h -> add(h -> transpose(0, 1))", "h = h -> transpose(0, 1) -> flatten -> reshape([64, 64])");
  const char* start = GENERATE("x", "x -> softmax(1)", "x -> linear(w)");
  CAPTURE(layer, start);
  CHECK(longest_source(repeated(layer, 600, start)) <= 64 << 10);
}

TEST_CASE("the stages of a product, which are unrolled over its tile, are cut sooner") {
  CHECK(repeated("h = h -> sin", 8).steps.size() == 1);
  CHECK(repeated("h = h -> sin", 8, "x -> linear(w)").steps.size() == 2);
}

TEST_CASE("a repeated stencil stores its input instead of computing it at every position") {
  const plan::Plan planned = repeated(kStencil, 12);
  CHECK(planned.steps.size() <= 12);
  CHECK(longest_source(planned) <= 16 << 10);
}

TEST_CASE("thousands of cuts in a row do not exhaust the stack") {
  std::string text = "x";
  for (int i = 0; i < 2000; ++i)
    text += " -> reshape(6, 35) -> transpose(0, 1) -> sin -> reshape(10, 21) -> transpose(0, 1) -> sin";
  CHECK(plan::make_plan(api::lower(Chain::parse(text), {{"x", {f32, {210}}}}), {}).steps.size() == 4000);
}

TEST_CASE("a cut for size rounds nothing") {
  const plan::Plan planned = repeated("h = h -> add(x{0})", 200);
  CHECK(planned.steps.size() > 1);
  for (const plan::Buffer& buffer : planned.buffers) {
    if (buffer.kind == plan::Buffer::Kind::workspace) CHECK(buffer.dtype == f32);
  }
}

TEST_CASE("a chain past the stated size is refused") {
  Chain chain;
  const Value x = chain.input("x");
  for (std::size_t i = 0; i < chain::kMostParts; ++i) chain.output(std::to_string(i), x);
  CHECK_THROWS_WITH(Runtime().plan(chain, {{"x", {f32, {4}}}}), ContainsSubstring("at most 100000"));
}

}  // namespace
}  // namespace fusechain::test
