#include <fusechain/operators.hpp>

#include "chain/fixtures.hpp"
#include "support/catch.hpp"

namespace fc = fusechain;

namespace {

/// The last line of the text of a chain over x, w and b.
template <class Build>
std::string text_of(const Build& build) {
  fc::Chain chain;
  const fc::Value x = chain.input("x");
  const fc::Value w = chain.input("w");
  chain.output("out", build(fc::Value(x), w, chain.input("b")));
  const std::string text = chain.to_string();
  return text.substr(text.rfind('\n') + 1);
}

}  // namespace

#define CHECK_RECORDS(expression, text)                                                               \
  CHECK(text_of([]([[maybe_unused]] auto&& x, [[maybe_unused]] auto&& w, [[maybe_unused]] auto&& b) { \
          return expression;                                                                          \
        }) == (text))

TEST_CASE("the C++ operators record the calls of chain text") {
  CHECK_RECORDS((fc::instance_norm(fc::linear(x, w, b)) + w) * w,
                "x -> linear(w, b) -> instance_norm -> add(w) -> mul(w)");
  CHECK_RECORDS(-(1 - x) / 2.5F, "1 -> sub(x) -> neg -> div(2.5)");
  CHECK_RECORDS(fc::where(x == 0, w, 1), "x -> eq(0) -> where(w, 1)");
  CHECK_RECORDS(x += w, "x -> add(w)");
  CHECK_RECORDS(fc::sub(x, w, {.alpha = 2}), "x -> sub(w, alpha=2)");
  CHECK_RECORDS(fc::clamp(fc::clamp(x, 0), {.max = 6}), "x -> clamp(0) -> clamp(max=6)");
  CHECK_RECORDS(fc::cast(fc::swish(x), fc::bf16), R"(x -> silu -> cast("bf16"))");
  CHECK_RECORDS(fc::gelu(x, {.approximate = "tanh"}), R"(x -> gelu(approximate="tanh"))");
  CHECK_RECORDS(fc::elu(fc::leaky_relu(x, 0.2), {.alpha = 2}), "x -> leaky_relu(negative_slope=0.2) -> elu(alpha=2)");
  CHECK_RECORDS(fc::hardtanh(fc::softplus(x)), "x -> softplus -> hardtanh");
  CHECK_RECORDS(fc::batch_norm(x, w, b, {.training = true}), "x -> batch_norm(w, b, training=true)");
  CHECK_RECORDS(fc::batch_norm(x, {}, std::nullopt, w, b, {.training = true}),
                "x -> batch_norm(weight=w, bias=b, training=true)");
  CHECK_RECORDS(fc::layer_norm(x, {4, 8}, w, {.eps = 0.5}), "x -> layer_norm([4, 8], w, eps=0.5)");
  CHECK_RECORDS(fc::group_norm(x, 2, {}, b), "x -> group_norm(2, bias=b)");
  CHECK_RECORDS(fc::normalize(fc::rms_norm(x, 8, {.weight = w})), "x -> rms_norm(8, w) -> normalize");
  CHECK_RECORDS(fc::softmax(x, {.dim = 1, .dtype = fc::f32}), R"(x -> softmax(dim=1, dtype="f32"))");
  CHECK_RECORDS(fc::sum(x, {0, 1}), "x -> sum(dim=[0, 1])");
  CHECK_RECORDS(fc::any(fc::prod(fc::cumsum(x, 1), 0)), "x -> cumsum(1) -> prod(dim=0) -> any");
  CHECK_RECORDS(fc::smooth_l1_loss(x, x, {.beta = 0.5}), "x -> smooth_l1_loss(x, beta=0.5)");
  CHECK_RECORDS(fc::amax(fc::mean(x, 0, true)), "x -> mean(dim=0, keepdim=true) -> amax");
  CHECK_RECORDS(fc::std(x, {.dim = 1, .correction = 0}), "x -> std(dim=1, correction=0)");
  CHECK_RECORDS(fc::max_pool2d(x, 3, {.stride = 2}), "x -> max_pool2d(3, stride=2)");
  CHECK_RECORDS(fc::avg_pool2d(x, {2, 3}, {1, 2}), "x -> avg_pool2d([2, 3], stride=[1, 2])");
  CHECK_RECORDS(fc::matmul(x, w, {.mode = fc::MatmulMode::tf32}), R"(x -> matmul(w, mode="tf32"))");
  CHECK_RECORDS(fc::conv2d(x, w, b, {.padding = 1}), "x -> conv2d(w, b, padding=1)");
  CHECK_RECORDS(fc::conv1d(x, w, {.padding = "same"}), R"(x -> conv1d(w, padding="same"))");
  CHECK_RECORDS(fc::conv_transpose2d(x, w, {.stride = 2, .groups = 3}), "x -> conv_transpose2d(w, stride=2, groups=3)");
  CHECK_RECORDS(fc::flatten(fc::reshape(x, {2, -1}), 1), "x -> reshape([2, -1]) -> flatten(start_dim=1)");
}

TEST_CASE("chains are values") {
  fc::Chain chain;
  const fc::Value x = chain.input("x");
  fc::Chain copy = chain;
  copy.output("y", fc::relu(copy.input("x")));
  CHECK(chain.outputs().empty());
  CHECK_THROWS_WITH(copy.output("z", x), ContainsSubstring("output 'z': got a value from another chain"));
  CHECK_THROWS_WITH(x + copy.input("x"), ContainsSubstring("add: got a value from another chain"));

  fc::Chain moved = std::move(chain);
  moved.output("out", -x);
  CHECK(moved.to_string() == "x -> neg");
}

TEST_CASE("misuse of the C++ interface names its cause") {
  fc::Chain chain;
  const fc::Value x = chain.input("x");
  CHECK_THROWS_WITH(chain.scalar("x"), ContainsSubstring("both a tensor and a scalar"));
  CHECK_THROWS_WITH(chain.input(""), ContainsSubstring("needs a name"));
  CHECK_THROWS_WITH(fc::relu(fc::Value()), ContainsSubstring("never assigned"));
  CHECK_THROWS_WITH(fc::add(1, 2), ContainsSubstring("at least one operand"));
  CHECK_THROWS_WITH(fc::linear(x, x, 1), ContainsSubstring("'bias' must be a tensor, got 1"));
  CHECK_THROWS_WITH(fc::sum(x, 0, {.dim = 1}), ContainsSubstring("'dim' is given twice"));
  CHECK_THROWS_WITH(fc::api::lower(chain, {{"x", {}}}), ContainsSubstring("no output"));
}
