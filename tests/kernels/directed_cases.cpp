#include "kernels/directed_cases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

namespace fusechain::test {
namespace {

// Rows of a length that each residency can hold.
struct Residency {
  const char* schedule;
  const char* on_emulator;
  const char* on_gpu;
};

constexpr std::array<Residency, 6> kResidencies = {{
    {"thread", "70x7", "5000x7"},
    {"warp", "9x200", "500x200"},
    {"block", "5x1000", "50x5000"},
    {"cluster", "3x5000", "6x100000"},
    {"grid", "2x6000", "2x600000"},
    {"split", "3x20001", "3x400001"},
}};

// {0} is the shape. Cases that differ only in their data share their kernels. Where the reference is exact, as for
// constant groups and masked positions, so is the tolerance.
constexpr std::array kAtEveryResidency = {
    "x -> instance_norm | x=f32:{0}@10000,1",
    "x -> instance_norm | x=f32:{0}@1234.567,0",
    "x -> instance_norm | x=f32:{0}@0,1,1e6",
    "x -> instance_norm | x=f32:{0}@0,1,nan",
    "x -> instance_norm | x=f32:{0}@0,1,inf",
    "x -> instance_norm | x=f32:{0}@0,1e-4",
    "x -> masked_fill(m, -inf) -> softmax(1) | x=f32:{0} m=bool:{0}",
    "x -> masked_fill(m, -inf) -> softmax(1) | x=f32:{0}@-500,30 m=bool:{0}@2,1",
    "x -> masked_fill(m, -inf) -> softmax(1) | x=f32:{0} m=bool:{0}@1,0",
    "x -> masked_fill(m, -inf) -> softmax(1) | x=f32:{0}@0,1,nan m=bool:{0}@-1,0",
    "x -> relu -> amax(1, keepdim=true) -> add(x) | x=bf16:{0}@0,1,nan",
    "x -> relu -> amax(1, keepdim=true) -> add(x) | x=bf16:{0}@0,1,inf",
};

// {0} is the dtype.
constexpr std::array kOnEveryMainLoop = {
    "x -> linear(w, b) -> instance_norm -> add(y) -> mul(y) | x={0}:136x104 w={0}:264x104@0,0.1 b={0}:264 "
    "y={0}:136x264",
    "x -> linear(w) -> batch_norm(m, v, training=true) | x={0}:264x72 w={0}:72x72@0,0.1 m=f32:72 v=f32:72@1,0.25",
    "x -> transpose(1, 2) -> matmul(w) -> relu | x={0}:2x328x72 w={0}:2x328x88@0,0.1",
};
constexpr std::array kMainLoops = {"--schedule=hopper", "--schedule=portable --target=tiny80"};
constexpr std::array<std::array<const char*, 2>, 3> kPrecisions = {
    {{"f32", "split"}, {"f32", "tf32"}, {"bf16", "split"}}};

// {0} is the dtype. On the tiny target, each has more tiles than blocks.
constexpr std::array kConvolutions = {
    "x -> conv2d(w, b) -> instance_norm -> div(2) | x={0}:2x24x20x36 w={0}:72x24x3x3@0,0.06 b={0}:72",
    "x -> conv2d(w, padding=1) -> add(x) -> relu | x={0}:5x40x14x14:channels_last w={0}:40x40x3x3:channels_last@0,0.06",
    "x -> conv2d(w, stride=2, padding=3) -> max_pool2d(2) | x={0}:2x3x52x52 w={0}:16x3x7x7@0,0.06",
    "x -> conv_transpose2d(w, b, stride=2, padding=1) -> group_norm(4) | x={0}:2x16x15x19 w={0}:16x24x3x3@0,0.125 "
    "b={0}:24",
};
constexpr std::array kConvolutionLoops = {"--schedule=patch", "--schedule=portable --target=tiny80"};

// {0} is the dtype. Crews share their patches or have their own, with weights that stay or stream.
constexpr std::array kPlanarConvolutions = {
    "x -> conv2d(w, b) -> instance_norm -> div(2) | x={0}:3x24x6x64 w={0}:128x24x3x3@0,0.06 b={0}:128 "
    "--schedule=planar,crews=1x2,grid --target=h100",
    "x -> conv2d(w) -> group_norm(6) -> relu | x={0}:7x8x9x62 w={0}:24x8x1x3@0,0.125 --schedule=planar,grid",
    "x -> conv2d(w, b, padding=1) -> relu | x={0}:2x40x13x48 w={0}:136x40x3x3@0,0.06 b={0}:136 "
    "--schedule=planar,crews=1x1 --target=h100",
    "x -> conv2d(w, stride=2) -> max_pool2d(2) | x={0}:3x3x21x131 w={0}:16x3x3x3@0,0.125 --schedule=planar "
    "--target=h100",
    "x -> conv_transpose1d(w, stride=2, padding=1) -> gelu | x={0}:5x16x200 w={0}:16x24x3@0,0.125 "
    "--schedule=planar",
};

// More tiles than an H100 has SMs, so that persistent blocks take a second.
constexpr std::array kOnGpuOnly = {
    "x -> linear(w) -> instance_norm | x=bf16:2176x72 w=bf16:2304x72@0,0.125",
    "x -> linear(w) -> batch_norm(training=true) | x=f32:2176x72 w=f32:2304x72@0,0.125 --matmul=tf32",
    "x -> linear(w) -> relu | x=f32:2176x72 w=f32:2304x72@0,0.125 --schedule=hopper",
    "x -> linear(w) -> add(y) | x=bf16:2176x72 w=bf16:2304x72@0,0.125 y=bf16:2176x2304 --schedule=pipelined",
    "x -> linear(w) -> group_norm(36) | x=bf16:4200x200 w=bf16:2304x200@0,0.07 --schedule=tile=128x192,pipelined",
    "x -> linear(w) -> softmax(1) | x=f32:8300x72 w=f32:640x72@0,0.125 --matmul=tf32 "
    "--schedule=cluster=2x1,pipelined,grid",
    // A row across more than 32 tiles, whose statistics are relayed.
    "x -> linear(w) -> softmax(1) | x=bf16:128x64 w=bf16:12000x64@0,0.125 --schedule=grid",
    "x -> conv2d(w, b) -> instance_norm | x=bf16:6x8x126x128 w=bf16:16x8x3x3@0,0.125 b=bf16:16 --schedule=patch",
    // Blocks that share both the odd planes of a group and each plane.
    "x -> batch_norm(training=true) | x=bf16:12x8x255x255 --schedule=grid,vector=8",
    // Images across many tiles, which are held in registers or queued while their statistics are relayed.
    "x -> conv2d(w) -> instance_norm | x=bf16:5x8x100x102 w=bf16:128x8x3x3@0,0.125 --schedule=tile=256x128,grid",
    "x -> conv2d(w) -> instance_norm | x=f32:4x48x82x66 w=f32:128x48x3x3@0,0.05 --matmul=tf32 "
    "--schedule=tile=128x128,cluster=2x1,pipelined,grid",
    // Crews with several turns each, whose exchanges span both crews or an odd number of tiles.
    "x -> conv2d(w) -> instance_norm | x=bf16:3x8x200x256 w=bf16:16x8x3x3@0,0.125 --schedule=planar,grid",
    "x -> conv2d(w) -> instance_norm | x=bf16:7x16x128x128 w=bf16:72x16x3x3@0,0.1 --schedule=planar,crews=1x2,grid",
    "x -> conv1d(w) -> relu | x=f32:3x40x1500 w=f32:520x40x3@0,0.1 --schedule=tile=128x64",
};

// A later launch applies a 16-bit statistic to the very values that it summarised, whoever else reads either of them.
// Each row then has its maximum, and a constant group is zero.
constexpr const char* kLargest =
    "g = x -> mul(1.25); h = g -> sigmoid; m = h -> amax(1, keepdim=true); {} | x=bf16:8x2000 {} --schedule=split "
    "--exact";
constexpr std::array<std::array<const char*, 2>, 8> kBesideTheLargest = {{
    {"h -> eq(m) -> amax(1)", ""},
    {"h -> eq(m -> pad([1, 1]) -> narrow(1, 1, 1)) -> amax(1)", ""},
    {"h -> eq(m -> unsqueeze(0) -> max_pool1d(3, 1, 1) -> squeeze(0)) -> amax(1)", ""},
    {"h -> add(m -> matmul(zero)) -> eq(m) -> amax(1)", "zero=bf16:1x2000@0,0"},
    {"h -> eq(m -> add(h -> matmul(zero) -> amax(1, keepdim=true))) -> amax(1)", "zero=bf16:2000x8@0,0"},
    {"h -> eq(m -> add(g -> matmul(zero) -> amax(1, keepdim=true))) -> amax(1)", "zero=bf16:2000x8@0,0"},
    {"hit = h -> eq(m) -> amax(1); return hit, g", ""},
    {"v = m -> transpose(0, 1); hit = h -> transpose(0, 1) -> eq(v) -> amax(0); z = v -> gt(0); return hit, z", ""},
}};

constexpr std::array kOthers = {
    "g = x -> mul(1.25); n = g -> add(3) -> instance_norm; return n, g | x=bf16:3x9000@1.37,0 --schedule=split --exact",
    // A kernel that is cut for its size, and a stencil that is cut for its repeats.
    "x -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sin -> sum(1) | x=bf16:9x40",
    "input x; p = x -> sin -> pad([1, 1]); a = p -> narrow(1, 0, 40) -> add(p -> narrow(1, 2, 40)); p = a -> pad([1, "
    "1]); "
    "p -> narrow(1, 0, 40) -> add(p -> narrow(1, 2, 40)) -> add(a) | x=bf16:9x40",
    // Products that each take another form, and equal layers that share a ranking but not their operands.
    "a = x -> linear(w) -> relu; b = a -> linear(v) -> sum(0, keepdim=true) -> linear(v); return a, b | x=bf16:16x2048 "
    "w=bf16:24x2048@0,0.03 v=bf16:24x24@0,0.2",
    "x -> linear(a) -> tanh -> linear(b) -> tanh -> linear(c) -> tanh -> linear(a) | x=f32:40x32 a=f32:32x32@0,0.2 "
    "b=f32:32x32@0,0.2 c=f32:32x32@0,0.2 --schedule=swapped",
    "g = x -> conv1d(w); h = x -> conv1d(v); a = g -> instance_norm; b = h -> instance_norm -> add(g); return a, b | "
    "x=f32:2x4x600 w=f32:16x4x3 v=f32:16x4x3 --schedule=recomputed",
    // Results that only correct rounding makes exact.
    "a = x -> div(x); b = y -> mul(z) -> div(z); c = y -> square -> sqrt; d = y -> mul(7) -> div(7); return a, b, c, d "
    "| "
    "x=f32:999 y=bf16:999 z=bf16:999 b=f32:999 c=f32:999 d=f32:999",
    "x -> avg_pool2d(7) -> eq(41) | x=f32:2x3x14x14@41,0",
    "a = x -> floor; b = x -> ceil; c = x -> round; d = x -> trunc; e = x -> atan2(y); return a, b, c, d, e | "
    "x=bf16:999@0,40 y=f32:999",
    "a = x -> sinh; b = x -> cosh; c = x -> tan; d = x -> expm1; return a, b, c, d | x=f32:999@0,20,88.85",
    "a = x -> log2; b = x -> log10; c = x -> exp2; return a, b, c | x=f32:999@30,10,64",
    "x -> batch_norm(m, v, training=true) | x=f32:6x8x20x20:channels_last@3000,1 m=f32:8 v=f32:8@1,0.25",
    "x -> batch_norm(m, v, training=true) | x=f32:6x8x20x20@-77.7,0 m=f32:8 v=f32:8@1,0.25",
    "x -> batch_norm(training=true) | x=bf16:24x8x13x15 --schedule=cluster,vector=8",
    "x -> batch_norm(training=true) | x=f32:6x4x27x27@50,1 --schedule=vector=4",
    "x -> batch_norm(training=true) | x=f32:6x4x27x27@50,1 --schedule=grid,vector=4",
    // Scans in each scope, along and across rows, and with what comes before and after them.
    "x -> cumsum(1) | x=f32:37x5 --schedule=thread",
    "x -> cumsum(1) | x=bf16:9x200 --schedule=warp",
    "x -> cumsum(1) | x=f32:3x9001 --schedule=block",
    "x -> cumsum(0) | x=f32:1500x36 --schedule=block",
    "x -> cumsum(0) | x=f32:70001 --schedule=grid --repeat",
    "x -> cumsum(1) | x=f16:3x20000x4@0,0.1 --schedule=grid",
    "x -> cumprod(1) | x=f32:5x3000x3@1,0.01",
    "x -> logcumsumexp(1) | x=f32:3x30000@0,4 --schedule=grid",
    "x -> logcumsumexp(0) | x=bf16:300x40@0,2,inf",
    "x -> softmax(1) -> cumsum(1) | x=f32:3x20001 --schedule=block",
    "x -> cumsum(1) -> softmax(1) | x=f32:3x20000@0,0.01 --schedule=grid",
    "x -> cumsum(1) -> cumsum(0) | x=f32:700x900",
    "x -> mean(1) -> cumsum(0) | x=f32:24x300",
    "x -> cumsum(1) -> unflatten(1, [30, 40]) -> transpose(1, 2) -> relu | x=f32:3x1200",
    "x -> linear(w) -> cumsum(1) | x=bf16:40x64 w=bf16:72x64@0,0.125",
    "x -> prod(1) | x=f32:4x5000@1,0.01 --schedule=split",
    "x -> triplet_margin_loss(p, n, swap=true) | x=f32:40x300 p=f32:40x300 n=f32:40x300",
    "x -> binary_cross_entropy_with_logits(y -> sigmoid, pos_weight=g) | x=bf16:40x300 y=bf16:40x300 g=bf16:300",
    // One team that takes group after group, and fetches each while it stores the one before.
    "x -> add(y) -> instance_norm -> softmax(1) | x=f32:5x3001 y=f32:5x3001 --schedule=grid",
    "x -> layer_norm([257], g) | x=bf16:9x257 g=bf16:257 --schedule=vector=1",
    "x -> layer_norm([257], g) | x=bf16:9x257 g=bf16:257 --schedule=vector=8",
    "x -> batch_norm(m, v, training=true) -> relu -> max_pool2d(3, stride=2, padding=1) | x=bf16:3x8x18x22 m=f32:8 "
    "v=f32:8@1,0.25 --schedule=applied-later",
    "h = x -> gelu; h -> sub(h -> mean(3, keepdim=true)) -> cast('f32') -> avg_pool2d(3, 2, 1) | "
    "x=bf16:3x4x18x22@1.3,0 --schedule=applied-later",
    "x -> div(x -> sum(1, keepdim=true)) | x=f16:2x30000@20,1 --schedule=split",
    "x -> group_norm(4) | x=f16:3x8x15x15@60000,0",
    "x -> group_norm(4) | x=f16:3x8x15x15@0,15000",
    "x -> var(1) | x=f32:4x3000@3000,1",
    "x -> logsumexp(1) | x=f32:40x300@0,100,inf",
    "x -> logsumexp(1) | x=f32:40x300@-inf,0",
    "x -> amin(0) | x=f16:300x40@0,1,nan",
    "x -> max_pool2d(3, stride=2, padding=1) | x=f32:1x2x9x9@-5,1,nan",
    "a = x -> relu; b = x -> clamp(0, 1); c = x -> gt(0); return a, b, c | x=f32:99@0,1,nan",
    "a = x -> sigmoid; b = x -> tanh; c = x -> softplus; d = x -> gelu; return a, b, c, d | x=f32:999@0,40",
    "x -> sum(1) -> add(1) | x=f32:5x0",
    "x -> linear(w, b) | x=f32:5x0 w=f32:7x0 b=f32:7",
    "x -> log_softmax(1) | x=f32:79x11x107/11x1x0 --schedule=split",
    "x -> linear(w) | x=f32:40x200 w=f32:50x200 --matmul=fma",
    "x -> linear(w) | x=f16:33x77 w=f16:51x77 --misaligned",
    "x -> linear(w) | x=f32:64x64@0,1e-30 w=f32:64x64@0,1e25 --schedule=hopper",
    "x -> linear(w, b) -> gelu -> layer_norm([301]) | x=bf16:131x64 w=bf16:301x64@0,0.125 b=bf16:301 "
    "--schedule=hopper,tile=128x256,grid --target=h100",
    "x -> linear(w) -> softmax(1) | x=bf16:131x72 w=bf16:440x72@0,0.125 --schedule=tile=128x224 --target=h100",
    "x -> linear(w) -> relu | x=f32:260x72 w=f32:190x72@0,0.125 --schedule=hopper,tile=128x96",
    "x -> linear(w) -> add(y) -> layer_norm([264]) | x=bf16:520x72 w=bf16:264x72@0,0.125 y=bf16:520x264 "
    "--schedule=hopper,pipelined,grid",
    "x -> linear(w) -> gelu | x=bf16:300x136 w=bf16:380x136@0,0.1 --schedule=tile=128x192,cluster=2x1,pipelined "
    "--target=h100",
    "x -> linear(w) -> batch_norm(training=true) -> softmax(1) | x=bf16:72x64 w=bf16:136x64@0,0.125 "
    "--schedule=deferred",
    "x -> linear(w, b) -> unsqueeze(1) -> max_pool1d(3) -> sum(2) | x=f32:72x72 w=f32:200x72@0,0.125 b=f32:200 "
    "--schedule=hopper",
    "x -> matmul(w) -> unsqueeze(0) -> avg_pool2d([5, 3]) | x=bf16:141x72 w=bf16:72x88@0,0.125",
    "x -> linear(w) -> group_norm(4) -> amin(1) | x=bf16:72x64 w=bf16:128x64@0,0.125",
    "x -> linear(w) -> softmax(1) | x=f32:24x1024 w=f32:40x1024@0,0.03 --schedule=split-k",
    "x -> linear(w) -> relu | x=bf16:24x1001 w=bf16:40x1001@0,0.03 --schedule=split-k",
    "x -> silu -> linear(w) -> relu | x=f32:3x301 w=f32:50x301@0,0.06 --schedule=streamed",
    "x -> rms_norm([256]) -> matmul(w) | x=bf16:2x256 w=bf16:256x72@0,0.06 --schedule=streamed",
    // Each dimension has a stride, padding and dilation of its own, so that none can be taken for another.
    "x -> conv3d(w, stride=[1, 2, 3], padding=[2, 0, 1], dilation=[2, 1, 3]) -> relu | "
    "x=bf16:2x64x5x9x14:channels_last w=bf16:24x64x2x3x2@0,0.04 --schedule=im2col,direct",
    "x -> conv2d(w, padding=[1, 2]) -> add(x) | x=f16:5x64x9x7:channels_last w=f16:64x64x3x5:channels_last@0,0.03 "
    "--schedule=im2col,swapped",
    "x -> conv2d(w, padding=1) -> group_norm(4) | x=f32:3x32x13x13:channels_last w=f32:136x32x3x3@0,0.06 "
    "--schedule=im2col,cluster=1x2",
    "x -> conv2d(w, stride=2) -> batch_norm(training=true) | x=f32:7x64x14x14:channels_last w=f32:40x64x1x1@0,0.125 "
    "--schedule=im2col,pipelined --matmul=tf32",
    "x -> permute([0, 2, 1]) -> conv1d(w, padding=16, dilation=15) | x=bf16:1x300x64 w=bf16:16x64x3@0,0.07 "
    "--schedule=im2col",
    // Turned stores of bytes, and of a statistic of several images.
    "x -> conv2d(w, padding=1) -> gt(0) | x=bf16:2x8x8x64 w=bf16:64x8x3x3@0,0.1 --schedule=planar,box=1x4x64",
    "x -> conv1d(w, padding=1) -> instance_norm(m, v) | x=bf16:8x8x64 w=bf16:64x8x3@0,0.1 m=f32:64 v=f32:64@2,0.1 "
    "--schedule=planar,box=4x64 --target=h100",
    // An exchange of both crews that does not need their sums.
    "x -> conv2d(w, padding=1) -> add(y) -> mul(y -> mean([2, 3], keepdim=true)) | x=bf16:2x160x12x64 "
    "w=bf16:64x160x3x3@0,0.05 y=bf16:2x64x12x64 --schedule=planar,grid",
    "x -> conv2d(w) -> amin(1) -> tanh | x=bf16:3x16x10x64 w=bf16:64x16x3x3@0,0.1 --schedule=planar",
    "x -> conv2d(w) -> avg_pool2d(4) -> gt(0) | x=f16:2x8x18x66 w=f16:40x8x3x3@0,0.125 --schedule=planar",
    "x -> conv2d(w) -> instance_norm | x=bf16:3x8x7x131@0,1,inf w=bf16:72x8x3x3@0,0.125 --schedule=planar,box=1x2x136 "
    "--target=h100",
    "x -> conv2d(w, padding=1) -> relu | x=f32:3x4x9x56 w=f32:40x4x3x3@0,0.125 --schedule=planar,box=1x2x56",
    "x -> linear(w) -> softmax(0) | x=bf16:345x72 w=bf16:136x72@0,0.125 --schedule=tile=128x176,swapped --target=h100",
    "x -> conv1d(w) -> relu | x=bf16:3x16x900 w=bf16:192x16x2@0,0.2 --schedule=planar,crews=1x2",
    "x -> conv_transpose2d(w, stride=2, padding=1) | x=bf16:1x8x6x64@0,1,inf w=bf16:8x16x3x3 --schedule=planar",
    // Copies with padded channels, of which the first is stored by the launch that computes the image.
    "x -> instance_norm -> conv2d(w, padding=1, groups=2) | x=bf16:2x12x9x11 w=bf16:16x6x3x3@0,0.125 "
    "--schedule=channels-last,portable",
    "x -> conv2d(w) -> relu | x=bf16:6x64x7x7 w=bf16:24x64x1x1@0,0.125 --schedule=channels-last,hopper",
    "x -> conv_transpose2d(w, stride=2) | x=f32:2x6x7x9@0,1,inf w=f32:6x8x3x3 --schedule=channels-last,portable",
    "x -> linear(w) -> relu | x=bf16:136x200 w=bf16:264x200@0,0.07 --schedule=portable,tile=128x256,depth=64 "
    "--target=h100",
    "x -> transpose(0, 1) -> matmul(w) | x=f32:104x136 w=f32:104x136@0,0.1 --matmul=tf32 "
    "--schedule=portable,tile=128x128,warps=4",
    "x -> conv3d(w, padding=1) -> amin(1) | x=f16:1x8x6x10x12 w=f16:24x8x3x3x3@0,0.06 --schedule=patch",
    "x -> conv1d(w, dilation=3, groups=2) -> gelu | x=bf16:2x24x333 w=bf16:40x12x5@0,0.125 --schedule=patch",
    "x -> conv2d(w) -> relu | x=f32:2x24x12x12 w=f32:160x24x1x1@0,0.25 --schedule=patch --matmul=tf32",
    "x -> conv2d(w) -> batch_norm(training=true) | x=bf16:7x24x7x7 w=bf16:40x24x1x1@0,0.25 --schedule=box=2x64",
    "x -> conv2d(w, stride=2) | x=bf16:2x24x18x18 w=bf16:96x24x1x1@0,0.25 --schedule=patch --misaligned",
    "x -> conv2d(w) -> avg_pool2d(3) -> sum([1, 2, 3]) | x=f32:2x8x22x25 w=f32:16x8x3x3@0,0.125 --schedule=patch",
    "x -> conv2d(w) -> relu | x=bf16:1x96x18x18 w=bf16:128x96x3x3@0,0.03 --schedule=tile=128x128,pipelined,cluster=2x1 "
    "--target=h100",
    "x -> conv2d(w) -> group_norm(4) -> max_pool2d(4) | x=f32:2x4x24x40 w=f32:16x4x3x3@0,0.125 --schedule=recomputed",
    "x -> conv2d(w) -> instance_norm | x=bf16:3x16x10x66 w=bf16:32x16x3x3@0,0.1 --schedule=patch,pipelined,grid",
    "x -> conv2d(w) -> instance_norm -> add(y) | x=f32:3x8x10x66 w=f32:32x8x3x3@0,0.125 y=f32:3x32x8x64 "
    "--schedule=patch,box=1x4x32,grid --matmul=tf32",
    "x -> conv2d(w) -> instance_norm | x=bf16:3x8x10x64 w=bf16:128x8x3x3@0,0.125 --schedule=tile=256x128,grid "
    "--target=h100",
    "x -> conv_transpose2d(w, stride=2) -> relu | x=bf16:2x32x9x12 w=bf16:32x24x2x2@0,0.125 --schedule=patch",
    "x -> conv_transpose3d(w, stride=2, padding=1) | x=f32:1x8x4x6x8 w=f32:8x16x4x4x4@0,0.125 --schedule=patch "
    "--target=h100",
    "x -> conv_transpose1d(w, stride=3, dilation=2, output_padding=2) | x=f32:2x8x50 w=f32:8x8x4@0,0.125",
    "x -> conv2d(w) -> instance_norm | x=f32:2x20x20x20@77.7,0 w=f32:16x20x3x3 --schedule=recomputed",
    // A tap that an output lacks must not bring it a neighbour's infinity.
    "x -> conv_transpose2d(w, stride=2, padding=1) | x=f32:1x8x12x12@0,1,inf w=f32:8x16x3x3 --schedule=patch",
    "x -> conv_transpose2d(w, stride=2, padding=1) | x=f32:1x8x12x12@0,1,inf w=f32:8x16x3x3 --schedule=portable",
    "x -> conv_transpose2d(w, stride=[2, 4], dilation=[3, 6], padding=2) | x=f32:1x8x9x9@0,1,inf w=f32:8x16x3x4",
    "x -> conv_transpose1d(w, stride=3) | x=f32:2x8x40@0,1,inf w=f32:8x16x2 --schedule=portable",
    "x -> conv_transpose1d(w, stride=3) | x=f32:2x8x40@0,1,inf w=f32:8x16x2 --schedule=patch",
    "x -> conv_transpose2d(w, stride=5, padding=1) | x=f32:2x8x6x20@0,1,inf w=f32:8x16x7x7 --schedule=patch",
    "x -> conv_transpose1d(w, stride=3) -> max_pool1d(2) | x=f32:2x8x40@0,1,inf w=f32:8x16x2 --schedule=portable",
    "x -> conv_transpose2d(w, stride=6, padding=1) -> max_pool2d(2) | x=f32:1x8x2x12 w=f32:8x16x8x8 --schedule=patch "
    "--target=h100",
    "x -> conv_transpose2d(w, stride=5, groups=2) | x=f32:2x8x6x20@0,1,inf w=f32:8x16x3x3 --schedule=patch",
    "x -> conv_transpose2d(w, stride=2, groups=4) | x=f32:1x4x12x12@0,1,inf w=f32:4x1x3x3 --schedule=streamed",
    "x -> conv2d(w, b, padding=1, groups=6) -> hardswish | x=bf16:2x6x19x24 w=bf16:6x1x3x3 b=bf16:6 --schedule=sliding",
    "x -> conv2d(w, stride=2, groups=8) | x=f32:2x8x21x17:channels_last w=f32:16x1x5x5 --schedule=sliding",
    "x -> conv2d(w, padding=3, groups=8) | x=bf16:2x8x15x13:channels_last w=bf16:8x1x7x7 "
    "--schedule=sliding,steps=7,repacked",
    "x -> conv3d(w, padding=2, groups=2) | x=f32:1x2x7x9x11 w=f32:2x1x5x5x5@0,0.1 --schedule=sliding,steps=25",
    "x -> max_pool2d(13, stride=1, padding=6) | x=f32:1x3x20x20@-5,1 --schedule=sliding,steps=13",
    // Its first groups look like large windows, but a later statistic has a result for each of their rows.
    "h = x -> batch_norm(training=true); a = h -> amin(3, keepdim=true) -> sub(h); b = y -> sum(1); return a, b | "
    "x=f32:10x18x13x3/720x40x3x1 y=f32:70x3 --schedule=thread",
    "x -> pad([2, 0], value=1) -> conv1d(w) -> pad([1, 1]) -> max_pool1d(3, padding=1) | x=f32:2x8x30 "
    "w=f32:8x8x3@0,0.1",
    "x -> pad([0, 0, 0, 8], value=-inf) -> maximum(x -> pad([0, 0, 8, 0], value=-inf)) -> group_norm(4) | "
    "x=bf16:2x8x40",
    "x -> relu -> max_pool2d(3, stride=2, padding=1) | x=f16:2x3x30x36 --schedule=sliding",
};

constexpr std::array kWithIntegersAtEveryResidency = {
    "x -> argmax(1) | x=f32:{0}@0,1,nan",
    "values, indices = x -> min(1) | x=bf16:{0}",
    "x -> sum(1) | x=int64:{0}@0,1e18",
    "x -> argmin(1) | x=int64:{0}@0,3",
    "x -> amax(1, keepdim=true) -> sub(x) | x=int8:{0}@0,50",
};

constexpr std::array kWithIndices = {
    "i -> embedding(w) -> add(p) -> layer_norm([64], g) | i=int64:3x20@25,8 w=bf16:50x64 p=bf16:20x64 g=bf16:64",
    "i -> embedding(w) -> softmax(-1) | i=int32:3@2,0.6 w=f32:4x6000",
    "a, b = x -> chunk(2, -1); x -> mul(c) -> add([b -> neg, a] -> cat(-1) -> mul(s)) | x=bf16:2x3x9x32 c=bf16:9x32 "
    "s=bf16:9x32",
    "[a, b, c] -> cat(1) -> batch_norm(training=true) -> relu | a=f32:9x2x20x20 b=f32:9x3x20x20 c=f32:9x1x20x20",
    "[a, b] -> cat(1) -> layer_norm([6000]) | a=f16:3x4000 b=f16:3x2000",
    "a -> linear(w) -> add([b, c] -> cat(1)) -> dropout(0.5, seed=7) -> tril | a=bf16:70x64 w=bf16:48x64 b=bf16:70x16 "
    "c=bf16:70x32",
    "[x -> interpolate(scale_factor=2, mode='bilinear'), y] -> cat(1) -> group_norm(2) | x=f32:2x5x6x8 y=f32:2x3x12x16",
    "x -> flip(1) -> cumsum(1) -> flip(1) | x=bf16:5x2000",
    "x -> flip([0, 1]) -> add(x) | x=f32:5x36",
    "x -> flip(0) | x=f16:1003/1 out=f16:1003",
    "x -> cumsum(0) | x=int64:9000@0,1e18 --schedule=grid",
    "values, indices = x -> cummax(1) | x=f32:3x3000@0,1,nan",
    "x -> cross_entropy(t, w, ignore_index=3, label_smoothing=0.1) | x=f32:12x1001 t=int64:12@4,1 w=f32:1001@1,0.1",
    "x -> cross_entropy(t) | x=bf16:70x1003 t=int64:70@500,150 --schedule=vector=8",
    "x -> log_softmax(1) -> nll_loss(t) | x=bf16:3x7x5x6 t=int64:3x5x6@3,1",
    "x -> gather(1, x -> argmax(1, true)) | x=f32:40x50",
    "x -> dropout(0.1, seed=s) -> add(r) -> layer_norm([1003]) | x=f32:5x1003 r=f32:5x1003 s=int64@0,1e18",
    "x -> dropout(0.1, seed=s) -> index_select(1, i) | x=f32:5x30 s=int64@0,1e18 i=int64:9@15,4",
    "k = x -> linear(w); cache -> narrow(0, 8, 70) -> copy_(k); q -> linear(cache) | x=bf16:70x64 w=bf16:64x64@0,0.1 "
    "cache=bf16:96x64 q=bf16:40x64",
    "cache -> select(0, 1) -> index_copy_(1, 3 -> arange -> add(at), k -> relu); return | cache=f16:2x4x20x16 "
    "at=int64@8,2 k=f16:4x3x16",
    "old = x -> sum(0); x -> narrow(0, 1, 3) -> copy_(x -> narrow(0, 0, 3)); new = x -> add(old); return new | "
    "x=f32:5x40",
    "old = x -> neg; x -> slice(1, step=2) -> copy_(0); return old, x | x=int32:5x41@0,100",
    "old = a -> mul(1); a -> copy_(b); b -> copy_(old); return | a=f32:50 b=f32:50",
    "i -> one_hot(9) | i=uint8:4x5@4.5,1.4 out=f32:4x5x9",
    "x -> mul(40) | x=f32:70 out=int8:70",
    "x -> linear(w) -> argmax(1) | x=f32:70x16 w=f32:40x16",
    "x -> conv2d(w) -> mul(20) -> cast('int8') | x=bf16:2x8x10x64 w=bf16:16x8x3x3@0,0.1 --schedule=planar",
};

constexpr std::array kWithNarrowOperands = {
    R"(x -> linear(w -> cast("bf16")) -> mul(s) | x=bf16:5x400 w=int8:200x400@0,50 s=bf16:200 --schedule=prologue)",
    R"(x -> linear(w -> cast("f16") -> mul(s)) | x=f16:40x4096 w=f8e4m3:24x4096 s=f16:24x1 --schedule=prologue)",
    R"(u = [p -> bitwise_right_shift(4), p -> bitwise_and(15)] -> stack(-1) -> reshape([136, 3, 128]); x -> linear(u -> cast("bf16") -> sub(8) -> mul(s) -> flatten(1)) | x=bf16:1x384 p=uint8:136x192@128,60 s=bf16:136x3x1 --schedule=prologue)",
    R"(u = p -> bitwise_right_shift(0 -> arange(32, 4) -> cast("int32")) -> bitwise_and(15); x -> linear(u -> flatten(1) -> cast("f16") -> sub(z)) -> layer_norm([72]) | x=f16:20x512 p=int32:72x64x1@0,5e8 z=f16:72x1 --schedule=prologue)",
    R"(u = [p -> bitwise_left_shift(4) -> bitwise_right_shift(4), p -> bitwise_right_shift(4)] -> stack(-1); x -> linear(s -> mul(u -> flatten(1) -> cast("bf16"))) | x=bf16:3x160 p=int8:70x80@0,70 s=bf16:70x1 --schedule=prologue)",
    R"(x -> linear(w -> cast("f16") -> sub(128) -> mul(s)) | x=f16:7x208 w=uint8:40x208@128,70 s=f16:40x1 --schedule=prologue)",
    R"(x -> matmul(w -> cast("f16") -> mul(s) -> transpose(1, 2)) | x=f16:3x16x128 w=int8:72x128@0,50 s=f16:3x72x1)",
    "x -> mul(g) -> add(3) -> rsqrt -> matmul(w) | x=bf16:2x150x72@0,0.3 g=bf16:72@0,0.3 w=bf16:2x72x64 "
    "--schedule=prologue",
    "x -> reciprocal -> linear(w) | x=f16:150x72@5,1 w=f16:40x72 --schedule=prologue",
    R"(x -> scaled_mm(w -> transpose(0, 1), a, b, c, dtype="bf16") -> gelu | x=f8e4m3:150x400 w=f8e4m3:200x400 a=f32:150x1 b=f32:1x200@0,0.05 c=bf16:200)",
    "x -> scaled_mm(w -> transpose(0, 1), 0.5, 2) | x=f8e5m2:130x256 w=f8e5m2:192x256 --target=h100 "
    "--schedule=tile=128x192",
    "x -> scaled_mm(w, 0.5, b) | x=f8e4m3:20x75 w=f8e4m3:75x33 b=0.25 --misaligned",
    "x -> scaled_mm(w, 1, 1) | x=f8e4m3:20x64 w=f8e5m2:64x32",
    "x -> linear(w) | x=f8e4m3:20x64 w=f8e4m3:32x64 --target=tiny80",
    R"(a = x -> cast("f8e4m3"); b = x -> cast("f8e5m2"); return a, b | x=f32:5000@0,200,nan --exact)",
    R"(a = x -> cast("f8e4m3"); b = x -> mul(0.0078125) -> cast("f8e5m2"); return a, b | x=bf16:5000@0,0.01,inf --exact)",
    R"(x -> rms_norm([256]) -> mul(s) -> cast("f8e4m3") | x=bf16:9x256 s=30)",
};

constexpr std::array kWithPartsOfK = {
    "x -> linear(w, b) -> gelu | x=bf16:100x520 w=bf16:72x520@0,0.04 b=bf16:72 --target=h100 --schedule=parts=8,direct",
    "x -> linear(w, b) | x=f16:9x328 w=f16:150x328@0,0.05 b=f16:150 --target=h100 --schedule=parts=4,swapped",
    "x -> linear(w) -> softmax(1) | x=f32:40x168 w=f32:48x168@0,0.1 --target=h100 --schedule=parts=2,direct,tile=64x48",
    "x -> matmul(w) -> sum(1) | x=bf16:2x150x192 w=bf16:2x192x128 --target=h100 --schedule=parts=2,direct",
    "x -> linear(w) | x=bf16:130x640 w=bf16:256x640@0,0.04 --target=h100 --schedule=parts=2,tile=64x256",
    "x -> linear(g) -> mul(x -> linear(u)) | x=bf16:20x320 g=bf16:100x320@0,0.05 u=bf16:100x320@0,0.05 "
    "--target=h100 --schedule=siblings,parts=4,swapped",
    "x -> linear(w -> cast('bf16') -> mul(s)) | x=bf16:5x640 w=i8:140x640 s=bf16:140x1 --target=h100 "
    "--schedule=prologue,parts=2",
    "x -> conv2d(w, padding=1) | x=bf16:1x128x7x7:channels_last w=bf16:48x128x3x3:channels_last@0,0.03 "
    "--target=h100 --schedule=im2col,parts=4",
};

constexpr std::array kSummingPixels = {
    "x -> conv2d(w, padding=1) -> grad(w, d) | x=bf16:6x64x9x11:channels_last w=bf16:24x64x3x3 "
    "d=bf16:6x24x9x11:channels_last@0,0.05 --target=h100 --schedule=im2col,split-k,direct",
    "x -> conv2d(w, stride=2, dilation=[1, 2]) -> grad(w, d) | x=f16:2x128x37x45 w=f16:64x128x2x3 "
    "d=f16:2x64x18x21@0,0.05 "
    "--target=h100 --schedule=channels-last,im2col,swapped",
    "x -> conv3d(w, padding=1) -> grad(w, d) | x=bf16:2x64x3x5x6:channels_last w=bf16:8x64x2x1x3 "
    "d=bf16:2x8x4x7x6:channels_last@0,0.05 --target=h100 --schedule=im2col,parts=2",
    "x -> conv1d(w, padding=2) -> grad(w, d) | x=bf16:1x64x599 w=bf16:256x64x4 d=bf16:1x256x600@0,0.05 --target=h100 "
    "--schedule=channels-last,im2col,cluster=1x2",
    "x -> conv_transpose2d(w, stride=2) -> grad(w, d) | x=bf16:3x16x8x9:channels_last w=bf16:16x64x3x3 "
    "d=bf16:3x64x17x19:channels_last@0,0.05 --target=h100 --schedule=im2col",
    "x -> conv2d(w, padding=2) -> grad(w, d) | x=f32:5x3x19x23 w=f32:10x3x5x5 d=f32:5x10x19x23@0,0.05 "
    "--schedule=channels-last",
    "x -> conv2d(w, groups=2) -> grad(w, d) | x=bf16:1x12x43x30 w=bf16:6x6x3x1 d=bf16:1x6x41x30@0,0.05 "
    "--schedule=channels-last",
    "x -> conv2d(w) -> grad(w, d) | x=bf16:23x72x7x7 w=bf16:40x72x1x1 d=bf16:23x40x7x7@0,0.05 --schedule=split-k",
    "x -> conv2d(w, padding=1, groups=3) -> grad(w, d) | x=f32:4x3x30x33 w=f32:3x1x3x3 d=f32:4x3x30x33@0,0.05 "
    "--schedule=streamed,chunk=9",
};

constexpr std::array kWithCrossedStatistics = {
    "y = x -> layer_norm([96], g, b); dx = y -> grad(x, d); dg = y -> grad(g, d); db = y -> grad(b, d); "
    "return dx, dg, db | x=bf16:333x96 g=bf16:96 b=bf16:96 d=bf16:333x96",
    "y = x -> softmax(1); s = y -> var(0); return y, s | x=f32:301x520 --schedule=block",
    "y = x -> mul(x -> amax(2, true)); s = y -> amax([0, 1]); return y, s | x=f16:7x150x21",
    "y = x -> group_norm(2, g); dx = y -> grad(x, d); dg = y -> grad(g, d); return dx, dg | x=f32:170x8x6 g=f32:8 "
    "d=f32:170x8x6",
    "y = x -> conv2d(w, b) -> relu; dx = y -> grad(x, d); dw = y -> grad(w, d); db = y -> grad(b, d); return dx, dw, "
    "db | "
    "x=bf16:3x8x18x18 w=bf16:16x8x3x3@0,0.1 b=bf16:16 d=bf16:3x16x16x16@0,0.05",
};

// Their logits are 32 times a tiny target's L2, but for those of the third, which are one block.
constexpr std::array kInBlocksOfRows = {
    "l = x -> linear(w, b) -> flatten(0, 1) -> cross_entropy(t); dx = l -> grad(x); dw = l -> grad(w); db = l -> "
    "grad(b); "
    "return l, dx, dw, db | x=f32:3x251x8 w=f32:700x8@0,0.3 b=f32:700 t=int64:753@300,60 --target=tiny90 --matmul=tf32",
    "l = x -> linear(w) -> cast('f32') -> cross_entropy(t); dx = l -> grad(x); dw = l -> grad(w); return l, dx, dw | "
    "x=bf16:1030x8 w=bf16:1024x8@0,0.3 t=int64:1030@500,90 --target=tiny90",
    "l = x -> linear(w) -> cast('f32') -> flatten(0, 1) -> cross_entropy(t); dx = l -> grad(x); dw = l -> grad(w); "
    "return l, dx, dw | x=bf16:2x50x16 w=bf16:531x16@0,0.3 t=int64:100@250,50 --target=tiny90",
    "l = x -> linear(w) -> cross_entropy(t, reduction='none'); dw = l -> grad(w, d); return dw | x=f16:1030x8 "
    "w=f16:1024x8@0,0.3 t=int64:1030@500.2,0.01 d=f16:1030@0,1800 --target=tiny90",
};

// Intermediates whose layout, or whose place in the plan, is chosen for their readers.
constexpr std::array kWithChosenStores = {
    "a = x -> linear(w); b = x -> transpose(0, 1) -> matmul(y); return a, b | x=bf16:70x531 w=bf16:40x531@0,0.1 "
    "y=bf16:70x24 --target=h100",
    "h = x -> linear(v) -> tanh; a = h -> linear(w); b = h -> linear(u); return a, b | x=f16:2x35x24 "
    "v=f16:515x24@0,0.2 "
    "w=f16:40x515@0,0.1 u=f16:8x515@0,0.1",
    "h = x -> linear(w); h -> mul(c) -> add(h -> flip([1]) -> mul(s)) | x=bf16:3x40x32 w=bf16:48x32@0,0.2 c=f32:40x48 "
    "s=f32:40x48",
    "x -> linear(w) -> cast('f32') -> softmax(0) | x=bf16:700x16 w=bf16:40x16 --schedule=split",
    "x -> conv_transpose2d(w, b, stride=2, output_padding=1, groups=2) -> add(y) | x=bf16:2x512x5x7:channels_last "
    "w=bf16:512x8x1x1@0,0.1 b=bf16:16 y=bf16:2x16x10x14:channels_last",
    "x -> conv_transpose2d(w, stride=[3, 2], padding=[2, 1]) | x=f32:1x4x5x7 w=f32:4x8x1x3",
    "x -> conv2d(w, stride=[1, 2], padding=1) -> grad(x, d) | x=f32:2x4x5x8 w=f32:96x4x3x1 d=f32:2x96x5x5",
    "varying x(1=n); x -> mul(m) | x=f32:16x4099 m=f32:16x1 --target=h100",
    "x -> sub(m) -> exp -> mul(s) | x=bf16:5x7x1031 m=bf16:5x7x1 s=bf16:7x1 --schedule=vector=8,chunk=16",
    "h = x -> linear(w) -> div(y); z = h -> sub(h -> mean(0)); g = [z, h] -> grad(y, [d, e]); return z, h, g | "
    "x=bf16:600x64 w=bf16:32x64@0,0.125 y=bf16:600x32@1,0.25 d=bf16:600x32 e=bf16:600x32 --schedule=split",
};

// Products whose K or image varies, which the patch loop leaves to the others.
constexpr std::array kVaryingBesideRows = {
    "varying x(0=n), d(0=n); x -> linear(w) -> grad(w, d) | x=bf16:1100x24 w=bf16:40x24 d=bf16:1100x40@0,0.03 "
    "--schedule=split-k",
    "varying x(0=n), d(0=n); x -> conv2d(w, stride=2) -> grad(w, d) | x=bf16:5x64x6x8:channels_last w=bf16:24x64x2x2 "
    "d=bf16:5x24x3x4:channels_last@0,0.05",
    "varying x(2=h, 3=l); x -> conv2d(w, b, stride=4) | x=bf16:2x3x20x24 w=bf16:24x3x4x4 b=bf16:24 --target=h100",
    "varying x(2=h, 3=l); x -> conv2d(w, stride=2) | x=f32:2x16x10x14:channels_last w=f32:24x16x2x2 --schedule=hopper",
    "varying x(0=n), d(0=n); x -> linear(w) -> reshape('n, 10, 16') -> grad(w, d) | x=f32:21x5x32 w=f32:32x32 "
    "d=f32:21x10x16/16x400x1",
};

// Boxes past the last row repeat the first, so the stages get values there that they must leave out.
constexpr std::array kWithRepeatedBoxes = {
    "x -> linear(w) -> sum(0) | x=bf16:130x72 w=bf16:72x72 --schedule=as-written,hopper,direct",
    "x -> linear(w) -> softmax(1) | x=bf16:130x72 w=bf16:130x72@0,0.125 --schedule=tile=128x128,cluster=1x2,swapped",
    "x -> linear(w) -> amax(1) | x=f32:130x72 w=f32:70x72 --schedule=as-written,tile=128x64,cluster=2x1,direct",
    "x -> transpose(0, 1) -> matmul(w) -> mean | x=f16:72x136 w=f16:72x136 --schedule=hopper,tile=128x128",
    "varying x(0=n); x -> linear(w) -> batch_norm(training=true) | x=bf16:17x72 w=bf16:200x72 "
    "--schedule=as-written,hopper,swapped",
};

constexpr std::array kWithSiblings = {
    "g, u = w -> chunk(2); x -> linear(g) -> mul(x -> linear(u)) | x=bf16:20x64 w=bf16:200x64 --schedule=siblings",
    "x -> linear(g) -> silu -> mul(x -> linear(u)) | x=bf16:5x200 g=bf16:300x200@0,0.1 u=bf16:300x200@0,0.1 "
    "--schedule=siblings,swapped",
    "x -> linear(g) -> silu -> mul(x -> linear(u)) | x=f16:300x72 g=f16:200x72@0,0.1 u=f16:200x72@0,0.1 "
    "--schedule=siblings,direct,pipelined",
    "x -> linear(g) -> mul(x -> linear(u)) -> layer_norm([96]) | x=f32:300x72 g=f32:96x72@0,0.1 u=f32:96x72@0,0.1 "
    "--matmul=tf32 --schedule=siblings,cluster=2x1",
    "q = x -> linear(a, c); k = x -> linear(b); v = x -> linear(w) -> add(k); return q, v | x=bf16:130x64 a=bf16:72x64 "
    "b=bf16:72x64 w=bf16:72x64 c=bf16:72 --schedule=siblings",
    "x -> matmul(g) -> sub(x -> matmul(u)) | x=bf16:2x40x64 g=bf16:2x64x128 u=bf16:2x64x128 --schedule=siblings",
    "x -> linear(g) -> mul(x -> linear(u)) | x=f8e4m3:130x256 g=f8e4m3:96x256 u=f8e4m3:96x256 --target=h100 "
    "--schedule=siblings,tile=128x96",
};

}  // namespace

std::vector<Case> directed_cases(Size size) {
  std::vector<Case> cases;
  const auto add = [&](const std::string& line) {
    cases.push_back(Case::parse(fmt::format("{} --repeat --seed={}", line, cases.size())));
  };
  for (const Residency& residency : kResidencies) {
    const char* shape = size == Size::gpu ? residency.on_gpu : residency.on_emulator;
    for (const char* line : kAtEveryResidency) {
      add(fmt::format(fmt::runtime(line), shape) + " --schedule=" + residency.schedule);
    }
  }
  for (const char* line : kOnEveryMainLoop) {
    for (const char* main_loop : kMainLoops) {
      for (const auto& [dtype, mode] : kPrecisions) {
        add(fmt::format("{} {} --matmul={}", fmt::format(fmt::runtime(line), dtype), main_loop, mode));
      }
    }
  }
  for (const char* line : kConvolutions) {
    for (const char* main_loop : kConvolutionLoops) {
      for (const auto& [dtype, mode] : kPrecisions) {
        add(fmt::format("{} {} --matmul={}", fmt::format(fmt::runtime(line), dtype), main_loop, mode));
      }
    }
  }
  for (const char* line : kPlanarConvolutions) {
    for (const auto& [dtype, mode] : kPrecisions)
      add(fmt::format("{} --matmul={}", fmt::format(fmt::runtime(line), dtype), mode));
  }
  for (const auto& [rest, tensors] : kBesideTheLargest) add(fmt::format(kLargest, rest, tensors));
  for (const char* line : kOthers) add(line);
  for (const Residency& residency : kResidencies) {
    for (const char* line : kWithIntegersAtEveryResidency)
      add(fmt::format(fmt::runtime(line), size == Size::gpu ? residency.on_gpu : residency.on_emulator) +
          " --schedule=" + residency.schedule);
  }
  for (const char* line : kWithIndices) add(line);
  for (const char* line : kWithNarrowOperands) add(line);
  for (const char* line : kWithSiblings) add(line);
  for (const char* line : kSummingPixels) add(line);
  for (const char* line : kInBlocksOfRows) add(line);
  for (const char* line : kWithChosenStores) add(line);
  for (const char* line : kWithCrossedStatistics) add(line);
  for (const char* line : kWithPartsOfK) add(line);
  for (const char* line : kVaryingBesideRows) add(line);
  for (const char* line : kWithRepeatedBoxes) add(line);
  if (size == Size::gpu) {
    for (const char* line : kOnGpuOnly) add(line);
    std::reverse(cases.begin(), cases.end());  // the slowest first
  }
  return cases;
}

}  // namespace fusechain::test
