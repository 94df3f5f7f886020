#include "chain/text.hpp"

#include <random>

#include <fusechain/error.hpp>
#include <fusechain/operators.hpp>

#include "chain/fixtures.hpp"
#include "support/catch.hpp"

using namespace fusechain;

namespace {

std::string reprinted(const std::string& text) { return Chain::parse(text).to_string(); }

std::string repeated(const std::string& text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

}  // namespace

TEST_CASE("canonical text prints as it was written") {
  for (const char* text : {
           "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)",
           "h = x -> add(r)\nout = h -> rms_norm([4096], g, eps=1e-06)\nreturn out, h",
           "y = 1 -> sub(x) -> clamp(max=inf) -> mul(0.30000000000000004) -> add(nan)",
           R"(x -> conv2d(w, padding="same", mode="tf32") -> cast("bf16") -> sum(dim=[1, -1], keepdim=true))",
           "input unused, x\nscalar s\nx -> leaky_relu(negative_slope=s)",
           "x -> mul(2) -> add(2.0) -> sub(9007199254740993) -> maximum(-9223372036854775808) -> div(-0.0)",
           "[x, y, x] -> cat(dim=1) -> index([none, i]) -> interpolate(scale_factor=[1.5, 2.5])",
           "values, indices = x -> relu -> max(dim=1)\nreturn indices, values",
           "t1 = cache -> index_copy_(2, at, k)\nreturn",
           "input -> add(scalar) -> mul(`return`) -> div(`a b\\x60`)",
       }) {
    CHECK(reprinted(text) == text);
  }
}

TEST_CASE("spellings that mean the same") {
  for (const char* text : {
           "x \xE2\x86\x92 Layer_Norm( [8], None, b ) \xE2\x86\x92 SWISH()",
           "\xEF\xBB\xBF# a comment\r\n\r\nout = x\r\n  # another\r\n  -> layernorm([8], bias=b) ->\r\n\tsilu;\r\n",
           "x=x->layer_norm((8,),\n  bias = b,\n  eps = +1E-5,\n);;x->silu",
           "eps = .00001\rout = x\xC2\xA0-> layer_norm([8], none, b, eps) -> silu\rreturn out\r",
       }) {
    CHECK(reprinted(text) == "x -> layer_norm([8], bias=b) -> silu");
  }
  CHECK(reprinted("x -> reshape(2, -1)") == "x -> reshape([2, -1])");
  CHECK(reprinted("x -> elu(2.0) -> sum(1.0)") == reprinted("x -> elu(2) -> sum(1)"));
  CHECK(reprinted("(x, y,) -> stack") == "[x, y] -> stack");
}

TEST_CASE("a last underscore matters only to the operators that write in place") {
  CHECK(reprinted("x -> relu_ -> add_(1)") == "x -> relu -> add(1)");
  CHECK(reprinted("x -> IndexCopy_(0, i, y)") == "x -> index_copy_(0, i, y)");
  CHECK(reprinted("x -> IndexCopy(0, i, y)") == "x -> index_copy(0, i, y)");
}

TEST_CASE("the items of a list may be pipes") {
  const std::string text = "[1 -> sub(x), x, [x, x -> neg] -> cat] -> cat";
  CHECK(testing::run(text, {3}) == std::vector{-2.0, 3.0, 3.0, -3.0});
  CHECK(testing::run(reprinted(text), {3}) == testing::run(text, {3}));
}

TEST_CASE("several results take a name each, and as the last statement are the outputs") {
  CHECK(Chain::parse("a, b, c = x -> chunk(3)").outputs() == std::vector<std::string>{"a", "b", "c"});
  const std::string text = "_, x, last = x -> neg -> split([1, 2, 1]); [last, x] -> cat";
  CHECK(testing::run(text, {1, 2, 3, 4}) == std::vector{-4.0, -2.0, -3.0});
  CHECK(testing::run(reprinted(text), {1, 2, 3, 4}) == testing::run(text, {1, 2, 3, 4}));
}

TEST_CASE("inputs come in the order of first use, and any may be a scalar") {
  const Chain chain = Chain::parse("h = b -> add(a -> mul(s)); a = h -> relu; return a, b", {"s"});
  CHECK(chain.inputs() == std::vector<ChainInput>{{"b"}, {"a"}, {"s", true}});
  CHECK(chain.outputs() == std::vector<std::string>{"a", "b"});
  CHECK_THROWS_WITH(Chain::parse("x -> mul(alpha)", {"alpah"}), ContainsSubstring("did you mean 'alpha'"));
}

TEST_CASE("any names survive printing") {
  Chain chain;
  const Value a = chain.input("t1");
  const Value b = chain.input("inf");
  const Value c = chain.input(std::string("line\nbreak `\\x41\0\xFF", 18));
  chain.output("t1", b);
  chain.output("inf", a);
  chain.output("t2", relu(a - c) * (a + b));
  const Chain copy = Chain::parse(chain.to_string());
  CHECK(copy.inputs() == chain.inputs());
  CHECK(copy.outputs() == chain.outputs());
  const auto inputs = testing::wavy_inputs(chain, "f32:4 f32:4 f32:4");
  for (const auto& [name, tensor] : evaluate(chain, inputs).outputs) {
    CHECK(evaluate(copy, inputs).outputs.at(name).values == tensor.values);
  }
}

TEST_CASE("errors give the line, the column and the cause") {
  for (const auto& [text, message] : std::vector<std::pair<const char*, const char*>>{
           {"", "line 1, column 1: expected a chain"},
           {"x\r\n \xE2\x86\x92 instanse_norm",
            "line 2, column 4: unknown operator 'instanse_norm'; did you mean 'instance_norm'?"},
           {"x -> sum(keepdims=true)", "sum: has no argument 'keepdims'; did you mean 'keepdim'?"},
           {"x -> sum(1, dim=1)", "'dim' is given twice"},
           {"x -> sum(dim=1, true)", "column 17: expected a named argument"},
           {"x -> linear", "linear: 'weight' is missing"},
           {"x -> relu(1)", "takes at most 0 arguments"},
           {"x -> softmax(1.5)", "'dim' must be an integer, got 1.5"},
           {"x -> cast(bf16)", "must be the quoted string \"f32\""},
           {"x -> gelu(\"tanh)", "column 11: the closing \" is missing"},
           {"x -> add(y", "expected ',' or ')', got the end of the text"},
           {"x ->", "expected an operator"},
           {"x + y", "column 3: unexpected character '+'"},
           {"relu(x)", "x -> relu"},
           {"x -> mul(2x)", "'2x' is not a number"},
           {"x -> mul(1e999)", "out of range"},
           {"x -> reshape([2.5])", "'shape' must be an integer or a list of integers, got [2.5]"},
           {"[x, 2] -> cat", "column 5: expected a tensor or none, got 2"},
           {"[x y] -> cat", "column 4: expected ',' or ']'"},
           {"a, b = x -> relu", "relu: has 1 result, not 2"},
           {"a, b = x", "expected '->' and an operator with several results"},
           {"a, b -> relu", "expected ',' or '='"},
           {"x -> relu; return", "expected the name of an output"},
           {"x -> relu y", "expected '->' or the end of the statement, got 'y'"},
           {"return x, x", "already an output 'x'"},
           {"return x; x -> relu", "nothing after return"},
           {"x -> relu; scalar x", "declared after its first use"},
           {"3", "must be a tensor, got 3"},
           {"\xFF\xFEx", "UTF-16"},
           {"x \xE9", "byte 0xE9"},
       }) {
    CHECK_THROWS_WITH(Chain::parse(text), ContainsSubstring(message));
  }
}

TEST_CASE("length is limited by size, not by the stack") {
  const std::string text = 'x' + repeated(" -> neg", 20001);
  CHECK(reprinted(text) == text);
  CHECK(testing::run(text, {2}) == std::vector{-2.0});

  const auto nested = [](int depth) { return repeated("x -> add(", depth) + "x" + repeated(")", depth); };
  CHECK(testing::run(nested(chain::kMaxNesting), {1}) == std::vector{chain::kMaxNesting + 1.0});
  CHECK_THROWS_WITH(Chain::parse(nested(chain::kMaxNesting + 1)), ContainsSubstring("nest at most"));
  CHECK_THROWS_WITH(Chain::parse(std::string(chain::kMaxTextBytes + 1, ' ')),
                    ContainsSubstring("at most 4194304 bytes"));
}

TEST_CASE("mangled text is refused as bad input, or else prints stably") {
  const std::string original = GENERATE(
      as<std::string>(),
      "scalar s; h = x -> add(`r 1`, alpha=s) # c\nout = h -> sum([0, -1], true) -> cast('f16')\nreturn out, h",
      "first, rest = [x -> mul(2.0), other] -> cat -> chunk(2)\ncache -> index_put_([none, at], first); return");
  std::mt19937 random(1);
  int accepted = 0;
  for (int trial = 0; trial < 3000; ++trial) {
    std::string text = original;
    const std::size_t from = random() % text.size();
    const std::string insertion = original.substr(from, random() % 3);
    const std::size_t to = random() % text.size();
    text.replace(to, random() % 3, insertion);
    std::string printed;
    try {
      printed = reprinted(text);
    } catch (const InputError&) {
      continue;
    }
    ++accepted;
    CAPTURE(text);
    REQUIRE(reprinted(printed) == printed);
  }
  CHECK(accepted > 300);
}
