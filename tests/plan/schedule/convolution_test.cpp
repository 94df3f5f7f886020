// What users rely on in the plan of a convolution or a pool.
#include <algorithm>

#include <fmt/core.h>

#include "plan/planned.hpp"
#include "plan/schedule/product/search.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

/// Less those that only repack weights.
std::vector<LaunchInfo> main_launches(const std::string& line, const plan::Options& options = {}) {
  std::vector<LaunchInfo> all = launches(line, options);
  std::erase_if(all, [](const LaunchInfo& launch) {
    const bool repacks = !launch.operators.empty() && launch.operators[0].ends_with(" operand");
    return repacks && launch.bytes_moved < std::int64_t{8} << 20;
  });
  return all;
}

TEST_CASE("a convolution reads its input in place with wgmma, in either layout and any precision") {
  const std::string dtype = GENERATE("f32", "f16", "bf16");
  const MatmulMode mode = GENERATE(MatmulMode::split, MatmulMode::tf32);
  const std::string layout = GENERATE("", ":channels_last");
  const std::string line =
      GENERATE("x -> conv2d(w, padding=1) -> relu | x={0}:64x64x56x56{1} w={0}:128x64x3x3",
               "x -> conv2d(w, stride=2, padding=3) | x={0}:64x3x224x224{1} w={0}:64x3x7x7",
               "x -> conv2d(w, dilation=2, groups=4) | x={0}:64x128x55x55{1} w={0}:128x32x3x3",
               "x -> conv3d(w, padding=1) | x={0}:4x32x32x64x64{1} w={0}:32x32x3x3x3",
               "x -> conv1d(w, stride=2) -> gelu | x={0}:64x128x3000 w={0}:256x128x5",
               "x -> conv_transpose3d(w, stride=3) | x={0}:8x32x16x16x16{1} w={0}:32x32x5x5x5",
               "x -> conv_transpose2d(w, stride=2, padding=1) -> relu | x={0}:32x128x64x64{1} w={0}:128x64x3x3");
  const std::string text = fmt::format(fmt::runtime(line), dtype, layout);
  CAPTURE(text, to_string(mode));
  const std::vector<LaunchInfo> all = main_launches(text, on("sm_90", mode, "as-written"));
  REQUIRE(all.size() == 1);
  CHECK((all[0].schedule.starts_with("patch") || all[0].schedule.starts_with("planar") ||
         all[0].schedule.find("im2col") != std::string::npos));
  CHECK(plan_of(text, on("sm_90", mode, "as-written")).workspace_bytes < 2 * kMiB);
}

TEST_CASE("the portable loop copies a convolution's operands in whole vectors") {
  const std::string layout = GENERATE("", ":channels_last");
  const std::string line = fmt::format("x -> conv2d(w, padding=1) | x=bf16:32x60x56x56{} w=bf16:128x60x3x3", layout);
  const plan::Plan planned = plan_of(line, on("sm_80"));
  const auto& loop = std::get<plan::PortableLoop>(planned.launches().back()->kernel->schedule.product()->loop);
  CHECK(loop.runs == std::array{8, 8});
}

TEST_CASE("the launch that computes an image stores it channels-last for its convolution") {
  const std::string line = "x -> instance_norm -> conv2d(w) | x=bf16:32x64x56x56 w=bf16:128x64x3x3:channels_last";
  CHECK(launches(line, on("sm_80", MatmulMode::split, "channels-last")).size() == 2);
}

TEST_CASE("the layers after a product in another form stay channels-last") {
  const std::string form = GENERATE("split-k", "channels-last");
  const std::string line =
      "x -> conv2d(w) -> relu -> conv2d(u) | x=bf16:1x1024x14x14:channels_last w=bf16:64x1024x3x3 u=bf16:64x64x1x1";
  const plan::Plan planned = plan_of(line, on("sm_80", MatmulMode::split, form));
  const plan::Product& last = planned.launches().back()->kernel->kernel.product.value();
  CHECK(last.a.offset.stride(plan::members(last.depth)[0]) == 1);
}

TEST_CASE("an odd width costs a convolution neither its exchange nor whole tiles of padding") {
  const plan::Plan planned = plan_of("x -> conv2d(w) -> instance_norm | x=bf16:128x64x131x131 w=bf16:128x64x3x3");
  const plan::Schedule& schedule = planned.launches().back()->kernel->schedule;
  REQUIRE(schedule.product() != nullptr);
  CHECK(schedule.across != 0);
  CHECK(plan::tile_count(schedule, plan::Side::row) * schedule.product()->rows < 128 * 129 * 129 * 11 / 10);
}

TEST_CASE("a convolution says why the planar loop cannot take it") {
  const std::vector<LaunchInfo> all = main_launches("x -> conv2d(w, stride=2) | x=bf16:64x64x9x9 w=bf16:64x64x3x3",
                                                    on("sm_90", MatmulMode::split, "as-written"));
  CHECK(std::ranges::count(all[0].passed_over, "planar: no tile has 32 pixels that are neighbours in a patch") == 1);
}

TEST_CASE("asking for a number of threads leaves a product on its main loop") {
  const std::string line = "x -> layer_norm([4096]) -> linear(w) | x=bf16:4096x4096 w=bf16:4096x4096";
  CHECK(launches(line, on("sm_90", MatmulMode::split, "threads=256")).back().schedule.starts_with("hopper"));
}

TEST_CASE("a dilated transposed convolution is moved into place one dimension at a time") {
  CHECK(main_launches("x -> conv_transpose2d(w, stride=5, dilation=2) | x=bf16:24x32x57x113 w=bf16:32x64x3x3").size() ==
        3);
}

TEST_CASE("TMA unfolds a channels-last image only within the limits of a tensor map") {
  const auto [options, channels, unfolds] =
      GENERATE(table<std::string, int, bool>({{"padding=1", 128, true},
                                              {"padding=1", 96, false},
                                              {"padding=16, dilation=15", 64, true},
                                              {"padding=17, dilation=15", 64, false},
                                              {"padding=16, dilation=16", 64, false},
                                              {"dilation=9", 64, false},
                                              {"stride=8", 64, true},
                                              {"stride=9", 64, false}}));
  const std::string text =
      fmt::format("x -> conv2d(w, {0}) | x=bf16:8x{1}x56x56:channels_last w=bf16:64x{1}x3x3", options, channels);
  CAPTURE(text);
  const std::string schedule = launches(text, on("sm_90", MatmulMode::split, "im2col")).back().schedule;
  CHECK((schedule.find("im2col") != std::string::npos) == unfolds);
}

TEST_CASE("a transposed convolution multiplies each input by each weight once") {
  const std::vector<LaunchInfo> all =
      main_launches("x -> conv_transpose2d(w, stride=2, padding=1) | x=bf16:8x128x64x64 w=bf16:128x64x4x4");
  REQUIRE(all.size() == 1);
  CHECK(all[0].flops == std::int64_t{2} * 8 * 128 * 64 * 64 * 64 * 4 * 4);
}

TEST_CASE("the gaps of a dilated transposed convolution cost nothing") {
  const auto flops = [](int dilation) {
    const std::string chain = fmt::format("x -> conv_transpose1d(w, stride=2, dilation={})", dilation);
    return main_launches(chain + " | x=bf16:8x128x4096 w=bf16:128x64x3").at(0).flops;
  };
  CHECK(flops(GENERATE(3, 12)) < flops(1) * 101 / 100);
}

TEST_CASE("a patch is never larger than shared memory, however far apart the taps are") {
  const std::string line = "x -> conv3d(w, padding=500000, dilation=500000) | x=f32:2x8x8x8x8 w=f32:16x8x3x3x3";
  CHECK(launches(line, on("sm_90", MatmulMode::split, "patch")).at(0).schedule.starts_with("portable"));
}

TEST_CASE("a convolution normalises an image whose tiles fit in one wave before it writes any") {
  const std::string dtype = GENERATE("f32", "bf16");
  const std::string line =
      fmt::format(fmt::runtime(GENERATE(
                      "x -> conv2d(w) -> instance_norm -> div(2) | x={0}:128x64x128x128 w={0}:128x64x3x3",
                      "x -> conv_transpose2d(w, stride=2) -> group_norm(8) | x={0}:64x128x64x64 w={0}:128x64x2x2")),
                  dtype);
  CAPTURE(line);
  const std::vector<LaunchInfo> all = main_launches(line);
  REQUIRE(all.size() == 1);
  CHECK(all[0].residency == Words{"grid"});
  // The fallback plans count too, since one workspace serves them all.
  CHECK(api::Variants(graph_of(line), {}).workspace_bytes() <= 64 * kMiB);
}

TEST_CASE("a larger image waits for its norm in the output, so it needs hardly any workspace") {
  const std::string line = "x -> conv2d(w) -> instance_norm -> div(2) | x=f32:8x64x512x512 w=f32:128x64x3x3";
  CHECK(main_launches(line).size() <= 3);
  CHECK(api::Variants(graph_of(line), {}).workspace_bytes() <= 64 * kMiB);
}

TEST_CASE("an output that may replace an input holds no intermediate") {
  const plan::Plan planned =
      plan_of("x -> conv2d(w, padding=1) -> instance_norm | x=bf16:2x64x512x512 w=bf16:64x64x3x3");
  CHECK(planned.in_place.allows(0, 0));
  CHECK(planned.workspace_bytes >= 64 * kMiB);
}

TEST_CASE("a convolution that is only reduced or pooled is never written") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const std::string rest = GENERATE("amin(1) -> tanh", "gelu -> mean([2, 3])", "hardswish -> max_pool2d(2) -> mish",
                                    "avg_pool2d(4) -> sigmoid -> sum([1, 2, 3])");
  CAPTURE(arch, rest);
  constexpr std::size_t kResultBytes = 500 * kMiB;
  const std::size_t copied_input_bytes = arch == "sm_80" ? 64 * kMiB : 0;
  const std::string line = fmt::format("x -> conv2d(w) -> {} | x=bf16:64x8x256x256 w=bf16:64x8x3x3", rest);
  CHECK(plan_of(line, on(arch)).workspace_bytes <= kResultBytes / 16 + copied_input_bytes);
}

TEST_CASE("a cheap convolution is computed again for its norm, and a costly one is stored") {
  const auto products = [](int channels) {
    const std::vector<LaunchInfo> all = launches(fmt::format(
        "x -> conv2d(w) -> group_norm(16) -> max_pool2d(4) | x=bf16:128x{0}x128x128 w=bf16:64x{0}x3x3", channels));
    return std::ranges::count_if(all, [](const LaunchInfo& launch) { return launch.family == "contract"; });
  };
  CHECK(products(8) == 2);
  CHECK(products(128) == 1);
}

TEST_CASE("depthwise convolutions and overlapping pools slide, with their neighbours fused") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const std::string layout = GENERATE("", ":channels_last");
  const auto [chain, operators] = GENERATE(table<std::string, Words>(
      {{"input w; x -> relu -> max_pool2d(3, stride=2, padding=1) -> tanh", {"relu", "max_pool2d", "tanh"}},
       {"x -> conv2d(w, padding=1, groups=256) -> hardswish", {"conv2d", "hardswish"}}}));
  CAPTURE(arch, layout, chain);
  const std::vector<LaunchInfo> all =
      launches(fmt::format("{} | x=bf16:128x256x56x56{} w=bf16:256x1x3x3", chain, layout), on(arch));
  CHECK(all.back().schedule.find("sliding") != std::string::npos);
  CHECK(all.back().operators == operators);
  // Only the weights may be copied.
  CHECK((all.size() == 1 || (all.size() == 2 && all[0].bytes_moved < 1 << 16)));
}

TEST_CASE("a window too large to unroll slides row by row") {
  const std::string layout = GENERATE("", ":channels_last");
  const int size = GENERATE(7, 13, 31);
  CAPTURE(layout, size);
  const std::string text = "x -> conv2d(w, padding={0}, groups=96) | x=bf16:32x96x56x56{1} w=bf16:96x1x{2}x{2}";
  const std::string schedule = launches(fmt::format(fmt::runtime(text), size / 2, layout, size)).back().schedule;
  CHECK(schedule.find(fmt::format("steps={} sliding", size)) != std::string::npos);
  CHECK(schedule.ends_with("repacked") == !layout.empty());
}

TEST_CASE("the tiles of a 1 x 1 convolution run across the ends of its lines") {
  const auto axes_of_box = [](const std::string& chain) {
    const std::string schedule =
        launches(chain + " | x=bf16:64x256x28x28 w=bf16:512x256x1x1", on("sm_90", MatmulMode::split, "patch"))
            .back()
            .schedule;
    const std::string box = schedule.substr(schedule.find("box=") + 4);
    return 1 + std::count(box.begin(), std::ranges::find(box, ' '), 'x');
  };
  CHECK(axes_of_box("x -> conv2d(w) -> relu") == 2);
  CHECK(axes_of_box("x -> conv2d(w, stride=2) -> relu") == 3);
}

}  // namespace
}  // namespace fusechain::test
