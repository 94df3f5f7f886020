#include <functional>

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

TEST_CASE("so do those of integers, indices and random numbers") {
  CHECK_RECORDS(x * 2 + 2.0 - 9007199254740993, "x -> mul(2) -> add(2.0) -> sub(9007199254740993)");
  CHECK_RECORDS(fc::fmod(fc::floor_divide(x % 3, w), b), "x -> remainder(3) -> floor_divide(w) -> fmod(b)");
  CHECK_RECORDS(fc::divide(x, w, {.rounding_mode = "trunc"}), R"(x -> div(w, rounding_mode="trunc"))");
  CHECK_RECORDS(((x & w) | b) ^ 1, "x -> bitwise_and(w) -> bitwise_or(b) -> bitwise_xor(1)");
  CHECK_RECORDS(~x << 2 >> w, "x -> bitwise_not -> bitwise_left_shift(2) -> bitwise_right_shift(w)");
  CHECK_RECORDS(fc::argmin(fc::argmax(x, 1, true)), "x -> argmax(dim=1, keepdim=true) -> argmin");
  CHECK_RECORDS(fc::nll_loss(x, w, {.weight = b, .ignore_index = 0}), "x -> nll_loss(w, b, ignore_index=0)");
  CHECK_RECORDS(fc::cross_entropy(x, w, {.reduction = "sum", .label_smoothing = 0.1}),
                R"(x -> cross_entropy(w, reduction="sum", label_smoothing=0.1))");
  CHECK_RECORDS(fc::adaptive_max_pool1d(fc::adaptive_avg_pool1d(x, 3), 2),
                "x -> adaptive_avg_pool1d(3) -> adaptive_max_pool1d(2)");
  CHECK_RECORDS(fc::adaptive_max_pool2d(fc::adaptive_avg_pool2d(x, {3, 4}), 2),
                "x -> adaptive_avg_pool2d([3, 4]) -> adaptive_max_pool2d(2)");
  CHECK_RECORDS(fc::adaptive_max_pool3d(fc::adaptive_avg_pool3d(x, 3), 2),
                "x -> adaptive_avg_pool3d(3) -> adaptive_max_pool3d(2)");
  CHECK_RECORDS(fc::interpolate(x, {.size = {3, 4}}), "x -> interpolate(size=[3, 4])");
  CHECK_RECORDS(fc::interpolate(x, {.scale_factor = {1.5}, .mode = "linear", .align_corners = true}),
                R"(x -> interpolate(scale_factor=[1.5], mode="linear", align_corners=true))");
  CHECK_RECORDS(fc::slice(fc::select(x, 0, -1), {.dim = 1, .end = -1, .step = 2}),
                "x -> select(0, -1) -> slice(dim=1, end=-1, step=2)");
  CHECK_RECORDS(fc::roll(fc::flip(x, {0, 1}), 2, 1), "x -> flip([0, 1]) -> roll(2, dims=1)");
  CHECK_RECORDS(fc::cat({x, w, b}, 1), "[x, w, b] -> cat(dim=1)");
  CHECK_RECORDS(fc::stack({x, w}), "[x, w] -> stack");
  CHECK_RECORDS(fc::pad_with(fc::pad(x, {1, 0}, 0.5), {1, 2}, {.mode = "reflect"}),
                R"(x -> pad([1, 0], value=0.5) -> pad([1, 2], mode="reflect"))");
  CHECK_RECORDS(fc::triu(fc::tril(fc::one_hot(x, 5)), -1), "x -> one_hot(5) -> tril -> triu(diagonal=-1)");
  CHECK_RECORDS(fc::gather(fc::embedding(x, w), 1, b), "x -> embedding(w) -> gather(1, b)");
  CHECK_RECORDS(fc::index(fc::index_select(x, 0, w), {w, std::nullopt, b}),
                "x -> index_select(0, w) -> index([w, none, b])");
  CHECK_RECORDS(fc::slice_scatter(fc::copy_(x, 0), w, {.start = 2}), "x -> copy_(0) -> slice_scatter(w, start=2)");
  CHECK_RECORDS(fc::index_copy(fc::index_copy_(x, 0, w, b), 1, w, b),
                "x -> index_copy_(0, w, b) -> index_copy(1, w, b)");
  CHECK_RECORDS(fc::index_put(fc::index_put_(x, {w}, b), {w}, 1), "x -> index_put_([w], b) -> index_put([w], 1)");
  CHECK_RECORDS(fc::scatter(fc::scatter_(x, 0, w, b), 1, w, 2), "x -> scatter_(0, w, b) -> scatter(1, w, 2)");
  CHECK_RECORDS(fc::dropout1d(fc::dropout(x, {.p = 0.1, .seed = w}), {.training = false}),
                "x -> dropout(p=0.1, seed=w) -> dropout1d(training=false)");
  CHECK_RECORDS(fc::dropout3d(fc::dropout2d(x, {.seed = 1}), {.seed = 1, .offset = 7}),
                "x -> dropout2d(seed=1) -> dropout3d(seed=1, offset=7)");
}

TEST_CASE("so does attention") {
  CHECK_RECORDS(fc::scaled_dot_product_attention(x, w, b), "x -> scaled_dot_product_attention(w, b)");
  CHECK_RECORDS(fc::scaled_dot_product_attention(x, w, w, {.attn_mask = b, .scale = 0.5, .enable_gqa = true}),
                "x -> scaled_dot_product_attention(w, w, b, scale=0.5, enable_gqa=true)");
  CHECK_RECORDS(fc::scaled_dot_product_attention(x, w, w, {.dropout_p = 0.1, .is_causal = true, .seed = b}),
                "x -> scaled_dot_product_attention(w, w, dropout_p=0.1, is_causal=true, seed=b)");
}

TEST_CASE("C++ operators with several results, or with no input, record the calls of chain text") {
  using Results = std::vector<fc::Value>;
  const auto check = [](const std::string& call, const std::function<Results(fc::Chain&, const fc::Value&)>& build) {
    fc::Chain chain;
    const Results results = build(chain, chain.input("x"));
    REQUIRE(results.size() == 2);
    chain.output("a", results[0]);
    chain.output("b", results[1]);
    CHECK(chain.to_string() == fc::Chain::parse("input x; " + call + "; return a, b").to_string());
  };
  const auto both = [](const fc::ValuesAndIndices& pair) { return Results{pair.values, pair.indices}; };
  check("a, b = x -> max(1, true)", [&](auto&, auto& x) { return both(fc::max(x, 1, true)); });
  check("a, b = x -> min(0)", [&](auto&, auto& x) { return both(fc::min(x, 0)); });
  check("a, b = x -> cummax(1)", [&](auto&, auto& x) { return both(fc::cummax(x, 1)); });
  check("a, b = x -> cummin(0)", [&](auto&, auto& x) { return both(fc::cummin(x, 0)); });
  check("a, b = x -> chunk(2, -1)", [](auto&, auto& x) { return fc::chunk(x, 2, -1); });
  check("a, b = x -> split([1, 3])", [](auto&, auto& x) { return fc::split(x, {1, 3}); });
  check(R"(a = 5 -> arange(dtype="int32"); b = 0.5 -> arange(9, 2))", [](auto& chain, auto&) {
    return Results{fc::arange(chain, 5, {.dtype = fc::int32}), fc::arange(chain, 0.5, 9, 2)};
  });
  check("a = [2, 3] -> rand(x); b = 4 -> rand(7, 1)", [](auto& chain, auto& x) {
    return Results{fc::rand(chain, {2, 3}, x), fc::rand(chain, 4, 7, 1)};
  });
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
