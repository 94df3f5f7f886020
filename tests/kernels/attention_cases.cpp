#include "kernels/attention_cases.hpp"

#include <fmt/core.h>

#include <array>

namespace fusechain::test {
namespace {

struct Loop {
  const char* dtype;
  const char* options;
};

constexpr std::array<Loop, 3> kLoops = {{
    {"bf16", "--schedule=hopper"},
    {"f32", "--schedule=portable"},
    {"f16", "--schedule=portable --target=tiny80"},
}};

// {sdpa} is the operator, {scores} the scaled product by hand, and {qkv} two heads of 150 queries and 200 keys.
constexpr std::array kInEveryLoop = {
    "q -> {sdpa}(k, v) | {qkv}",
    "q -> {sdpa}(k, v, is_causal=true) | {qkv}",
    "q -> {sdpa}(k, v, m, scale=s) | {qkv} m=bool:2x1x200@-2,1 s=0.3",
    "q -> {sdpa}(k, v, m) | {qkv} m=bool:150x200@-2.5,1",
    "q -> {sdpa}(k, v, m, is_causal=true) | {qkv} m={t}:2x150x200@0,1,-inf",
    "q -> {sdpa}(k, v, 200 -> arange -> lt(n)) | {qkv} n=int64:2x1x1@40,30",
    "q -> {sdpa}(k, v, dropout_p=0.25, seed=7) | {qkv}",
    "q -> {sdpa}(k, v, scale=1e30) | {qkv}",
    "q -> {sdpa}(k, v) | q={t}:2x150x32 k={t}:2x200x32@0,1,nan v={t}:2x200x32",
    "q -> {sdpa}(k, v, m) | {qkv} m=f32:2x1x200@-3e38,0",
    // A window, blocks, and rows that see nothing, which a plain softmax makes NaN.
    "d = 150 -> arange -> unsqueeze(1) -> sub(200 -> arange); {scores} -> masked_fill(d -> abs -> gt(9), -inf) -> "
    "softmax(-1) -> matmul(v) | {qkv}",
    "a = 150 -> arange -> floor_divide(48) -> unsqueeze(1); b = 200 -> arange -> floor_divide(48); {scores} -> "
    "masked_fill(a -> ne(b), -inf) -> softmax(-1) -> matmul(v) | {qkv}",
    "d = 150 -> arange -> unsqueeze(1) -> sub(200 -> arange); {scores} -> masked_fill(d -> lt(140), -inf) -> "
    "softmax(-1) -> matmul(v) | {qkv}",
    "d = 150 -> arange -> unsqueeze(1) -> sub(200 -> arange); {scores} -> div(5) -> tanh -> mul(5) -> add(d -> mul(w)) "
    "-> masked_fill(d -> lt(0), -1e9) -> softmax(-1) -> matmul(v) | {qkv} w={t}:2x1x1@0,0.02",
    "s = {scores}; e = s -> sub(s -> amax(-1, keepdim=true)) -> exp; e -> div(e -> sum(-1, keepdim=true) -> add(0.5)) "
    "-> matmul(v) | {qkv}",
    "q -> mul(0.25) -> matmul(k -> div(3) -> transpose(1, 2)) -> softmax(-1) -> matmul(v) | {qkv}",
    "q -> {sdpa}(k, v, is_causal=true) | {qkv} --in-place",
    "varying q(1=rows), k(1=keys), v(1=keys); q -> {sdpa}(k, v, is_causal=true) | {qkv}",
    "varying k(0=keys), v(0=keys); q -> {sdpa}(k, v) | q={t}:2x32 k={t}:1100x32 v={t}:1100x32",
    "{scores} -> softmax(-1, dtype=\"f32\") -> cast(\"{t}\") -> matmul(v) | {qkv}",
    // Heads of one projection, and stages.
    "a, b, c = x -> reshape([2, 70, 3, 2, 24]) -> permute([2, 0, 3, 1, 4]) -> chunk(3); a -> {sdpa}(b, c) -> "
    "squeeze(0) -> transpose(1, 2) -> flatten(2) -> linear(w) | x={t}:2x70x144 w={t}:16x48@0,0.2",
    "q -> {sdpa}(k, v) -> rms_norm([32], g) -> mul(q -> sigmoid) | {qkv} g={t}:32",
    // Head sizes, few keys, and few queries against many keys.
    "q -> {sdpa}(k, v) | q={t}:3x49x72 k={t}:3x49x72 v={t}:3x49x40",
    "q -> {sdpa}(k, v) | q={t}:20x256@0,0.3 k={t}:40x256 v={t}:40x200 --target=h100",
    "q -> {sdpa}(k, v) | q={t}:9x5x16 k={t}:9x3x16 v={t}:9x3x8",
    "q -> {sdpa}(k, v, enable_gqa=true) | q={t}:4x1x64 k={t}:1x2100x64 v={t}:1x2100x64",
    "q -> {sdpa}(k, v, m, enable_gqa=true) | q={t}:2x6x3x32 k={t}:2x2x300x32 v={t}:2x2x300x32 m=bool:2x1x3x300",
    "q -> {sdpa}(k, v, 2100 -> arange -> lt(n)) | q={t}:1x32 k={t}:2100x32 v={t}:2100x32 n=int64:1@300,50",
    "q -> {sdpa}(k, v, is_causal=true, enable_gqa=true) | q={t}:4x140x16 k={t}:2x140x16 v={t}:2x140x16",
};

constexpr std::array kInOneLoop = {
    "q -> {sdpa}(k, v, is_causal=true) | {f32} --matmul=tf32",
    "q -> {sdpa}(k, v, is_causal=true) | {f32} --matmul=fma",
    "q -> {sdpa}(k, v) | q=bf16:2x50x20 k=bf16:2x60x20 v=bf16:2x60x13",
    "q -> {sdpa}(k, v) | q=f16:2x50x32 k=f16:2x60x32 v=f16:2x60x32 --misaligned",
    "q -> {sdpa}(k, v) | q=f16:2x50x32 k=f16:2x64x32/2048x1x64 v=f16:2x64x32 out=f32:2x50x32/1600x1x50",
    "q -> {sdpa}(k, v, is_causal=true) | {long} --schedule=tile=64x64,pipelined",
    "q -> {sdpa}(k, v, is_causal=true) | {long} --schedule=tile=128x64,pipelined",
    "q -> {sdpa}(k, v, is_causal=true) | {long} --schedule=tile=192x64,pipelined",
    "q -> {sdpa}(k, v) | {long} --schedule=tile=256x64",
    "q -> {sdpa}(k, v, m) | {long} m=f32:256x256 --schedule=tile=192x64",
};

constexpr std::array kWithManyItems = {
    "q -> {sdpa}(k, v, is_causal=true) | q=bf16:70x260x16 k=bf16:70x260x16 v=bf16:70x260x16",
    "q -> {sdpa}(k, v, is_causal=true) | q=bf16:700x128 k=bf16:700x128 v=bf16:700x128",
    "q -> {sdpa}(k, v) | q=f16:1500x20x32 k=f16:1500x20x32 v=f16:1500x20x32",
};

}  // namespace

std::vector<Case> attention_cases(Size size) {
  std::vector<Case> cases;
  const auto heads = [](const char* dtype) {
    return fmt::format("q={0}:2x150x32 k={0}:2x200x32 v={0}:2x200x32", dtype);
  };
  const auto add = [&](const char* line, const Loop& loop) {
    const std::string text =
        fmt::format(fmt::runtime(line), fmt::arg("sdpa", "scaled_dot_product_attention"),
                    fmt::arg("scores", "q -> matmul(k -> transpose(1, 2)) -> mul(0.2)"), fmt::arg("t", loop.dtype),
                    fmt::arg("qkv", heads(loop.dtype)), fmt::arg("f32", heads("f32")),
                    fmt::arg("long", "q=f16:5x256x16 k=f16:5x256x16 v=f16:5x256x16"));
    cases.push_back(Case::parse(fmt::format("{} {} --repeat --seed={}", text, loop.options, cases.size())));
  };
  for (const char* line : kInEveryLoop) {
    for (const Loop& loop : kLoops) add(line, loop);
  }
  for (const char* line : kInOneLoop) add(line, {"", ""});
  for (const char* line : kWithManyItems) {
    if (size == Size::gpu) add(line, {"", ""});
  }
  return cases;
}

}  // namespace fusechain::test
