// Which calls share a plan when extents vary, and what their launches get.

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

constexpr cu::Address kRows = 1ULL << 40;
constexpr cu::Address kResult = 2ULL << 40;

struct VaryingFixture {
  static void call(const Function& function, std::int64_t rows, Stream stream = {}) {
    const TensorSpec spec(f32, {rows, 4096});
    function({{"x", {kRows, spec}}, {"out", {kResult, spec}}}, stream);
  }

  static ExtentInfo extent_of(const std::string& text, const std::vector<NamedSpec>& specs) {
    return Runtime().plan(Chain::parse(text), specs).extents().at(0);
  }

  FakeGpu gpu;
  Chain softmax = Chain::parse("varying x(0=rows); x -> softmax(1)");
};

}  // namespace

TEST_CASE_METHOD(VaryingFixture, "a range of values shares its kernels, and the grid follows the value") {
  const Runtime runtime({.disk_cache_bytes = 0});
  const Function function = runtime.jit(softmax);
  for (const int rows : {513, 777, 1024}) call(function, rows);
  CHECK(runtime.counters().compiled == 1);
  CHECK(runtime.counters().memory_hits == 0);
  CHECK(gpu.modules_loaded == 1);
  CHECK(gpu.work.at(0).blocks < gpu.work.at(1).blocks);
  CHECK(gpu.work.at(1).blocks < gpu.work.at(2).blocks);

  const Program program = function.specialize({{"x", {f32, {777, 4096}}}});
  CHECK(program.spec("out") == TensorSpec(f32, {777, 4096}));
  CHECK(program.launches().at(0).blocks == gpu.work.at(1).blocks);
  CHECK_THAT(program.explain(), ContainsSubstring("rows is 777; the plan serves 513 to 1024"));
}

TEST_CASE_METHOD(VaryingFixture, "an extent of 0 launches nothing, and one of 1 has its own plan") {
  const Function function = Runtime().jit(softmax);
  call(function, 0);
  CHECK(gpu.work.empty());
  call(function, 1);
  CHECK(gpu.work.size() == 1);
  CHECK(function.specialize({{"x", {f32, {1, 4096}}}}).extents().at(0).range.most == 1);
}

TEST_CASE_METHOD(VaryingFixture, "a call's plan does not depend on the calls before it") {
  const Chain chain = Chain::parse("varying x(1=length); x -> softmax(1)");
  const Function used = Runtime().jit(chain);
  for (const std::int64_t length : {1000, 1001, 1024, 600, 1002}) {
    const NamedSpec x = {"x", {bf16, {4096, length}}};
    CHECK(used.plan_ranges({x}, {}).at(0).sources() == Runtime().plan(chain, {x}).sources());
  }
}

TEST_CASE_METHOD(VaryingFixture, "rows that stay aligned keep a plan with wide accesses") {
  const auto step_at = [](std::int64_t length) {
    return extent_of("varying x(1=length); x -> softmax(1)", {{"x", {bf16, {64, length}}}}).range.step;
  };
  CHECK(step_at(1000) == 8);
  CHECK(step_at(1001) == 1);
}

TEST_CASE_METHOD(VaryingFixture, "an extent that an operator cannot take at launch is exact, and explain says so") {
  const Program program = Runtime().plan(Chain::parse("varying x(3=width); x -> conv2d(w, stride=2) -> max_pool2d(3)"),
                                         {{"x", {f32, {2, 8, 32, 45}}}, {"w", {f32, {8, 8, 3, 3}}}});
  CHECK(program.extents().at(0).range.least == 45);
  CHECK_THAT(program.explain(), ContainsSubstring("width is exactly 45: conv2d cannot take it at launch"));
}

TEST_CASE_METHOD(VaryingFixture, "split-K serves a small weight's gradient over a varying number of tokens") {
  const Program program =
      Runtime().plan(Chain::parse("varying x(0=n), d(0=n); x -> linear(w) -> grad(w, d)"),
                     {{"x", {bf16, {60000, 64}}}, {"w", {bf16, {64, 64}}}, {"d", {bf16, {60000, 64}}}});
  CHECK(program.extents().at(0).fixed_by.empty());
  REQUIRE(program.launches().size() == 2);
  CHECK(program.launches()[1].family == "reduce");
}

TEST_CASE_METHOD(VaryingFixture, "a sum over tokens varies with them, and one over windows that overlap does not") {
  CHECK(extent_of(R"(varying x(0=n), d(0=n); x -> linear(w) -> reshape("n, 10, 16") -> grad(w, d))",
                  {{"x", {f32, {21, 5, 32}}}, {"w", {f32, {32, 32}}}, {"d", {f32, {21, 10, 16}, {16, 400, 1}}}})
            .fixed_by.empty());
  const auto cause_with_taps = [](std::int64_t taps) {
    return extent_of("varying x(0=n), d(0=n); x -> conv1d(w, stride=2) -> grad(w, d)",
                     {{"x", {f32, {21, 8, 14 + taps}}}, {"w", {f32, {8, 8, taps}}}, {"d", {f32, {21, 8, 8}}}})
        .fixed_by;
  };
  CHECK(cause_with_taps(2).empty());
  CHECK(cause_with_taps(3) == "conv1d_backward");
}

TEST_CASE_METHOD(VaryingFixture, "the image of a patch embedding varies by whole patches") {
  const ExtentInfo width = extent_of("varying x(3=width); x -> conv2d(w, stride=16)",
                                     {{"x", {bf16, {2, 3, 224, 224}}}, {"w", {bf16, {96, 3, 16, 16}}}});
  CHECK(width.fixed_by.empty());
  CHECK(width.range.step == 16);
}

TEST_CASE_METHOD(VaryingFixture, "the rows of a product share a plan as far as one tile suits them") {
  const auto range_at = [](std::int64_t rows, std::int64_t width) {
    const ExtentRange range =
        extent_of("varying x(0=n); x -> linear(w)", {{"x", {bf16, {rows, width}}}, {"w", {bf16, {width, width}}}})
            .range;
    return std::pair(static_cast<int>(range.least), static_cast<int>(range.most));
  };
  CHECK(range_at(5, 4096) == std::pair(3, 16));
  CHECK(range_at(300, 4096) == std::pair(257, 384));
  CHECK(range_at(300, 256) == std::pair(257, 512));
  CHECK(range_at(5, 4) == std::pair(5, 8));
}

TEST_CASE_METHOD(VaryingFixture, "a range of a stream has the schedule of its end, and an estimate within its own") {
  const auto launch = [](const char* text, std::int64_t rows) {
    return Runtime().plan(Chain::parse(text), {{"x", {f32, {rows, 4096}}}}).launches().at(0);
  };
  const LaunchInfo varying = launch("varying x(0=n); x -> softmax(dim=1)", 700);
  const LaunchInfo most = launch("x -> softmax(dim=1)", 1024);
  CHECK(varying.schedule == most.schedule);
  CHECK(varying.estimated_microseconds < most.estimated_microseconds);
  CHECK(varying.estimated_microseconds > most.estimated_microseconds / 2);
}

TEST_CASE_METHOD(VaryingFixture, "a growing part of a cache needs one plan for each range") {
  const Function function = Runtime().jit(Chain::parse("varying k(1=length); q -> matmul(k -> transpose(1, 2))"));
  const auto part = [](std::int64_t length) { return TensorSpec(bf16, {8, length, 64}, Dims{4096 * 64, 64, 1}); };
  const std::vector<NamedSpec> example = {{"q", {bf16, {8, 1, 64}}}, {"k", part(100)}};
  CHECK(function.plan_ranges(example, {{"length", 129, 512}}).size() <= 4);
}

TEST_CASE_METHOD(VaryingFixture, "every row count up to 4096 takes at most 14 plans") {
  const DType dtype = GENERATE(f32, bf16);
  const std::string text = GENERATE("varying x(0=n); input y; x -> rms_norm([8192], b) -> linear(w) -> gelu",
                                    "varying x(0=n), y(0=n); x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)");
  const TensorSpec rows(dtype, {100, 8192});
  const std::vector<NamedSpec> specs = {{"x", rows}, {"y", rows}, {"w", {dtype, {8192, 8192}}}, {"b", {dtype, {8192}}}};
  std::int64_t served = 0;
  const std::vector<Program> programs = Runtime().jit(Chain::parse(text)).plan_ranges(specs, {{"n", 1, 4096}});
  for (const Program& program : programs)
    served += program.extents()[0].range.most - program.extents()[0].range.least + 1;
  CHECK(programs.size() <= 14);
  CHECK(served == 4096);
}

TEST_CASE_METHOD(VaryingFixture, "a range of short unaligned rows is read as its rows are, whatever its capacity") {
  const auto schedule = [](const char* text) {
    return Runtime().plan(Chain::parse(text), {{"x", {bf16, {16384, 127}}}}).launches().at(0).schedule;
  };
  CHECK(schedule("varying x(1=length); x -> softmax(1)") == schedule("x -> softmax(1)"));
}

TEST_CASE_METHOD(VaryingFixture, "ranges that were compiled ahead of time are served where compiling is forbidden") {
  const TemporaryFolder folder;
  const Chain chain = Chain::parse("varying x(1=length); x -> softmax(1)");
  Runtime({.target = Target::named("sm_90"), .cache_dir = folder.path()})
      .jit(chain)
      .specialize_ranges({{"x", {f32, {16, 50}}}}, {{"length", 20, 100}});
  const Function deployed = Runtime({.cache_dir = folder.path(), .never_compile = true}).jit(chain);
  for (std::int64_t length = 20; length <= 100; ++length)
    CHECK_NOTHROW(deployed.specialize({{"x", {f32, {16, length}}}}));
  CHECK_THROWS_AS(deployed.specialize({{"x", {f32, {16, 129}}}}), CompileError);
}

TEST_CASE_METHOD(VaryingFixture, "a growing part of a cache is compiled ahead of time up to the full cache") {
  const TemporaryFolder folder;
  const Chain chain = Chain::parse("varying x(1=length); x -> relu");
  const auto part = [](std::int64_t length) { return TensorSpec(f32, {4, length, 8}, {800, 8, 1}); };
  Runtime({.target = Target::named("sm_90"), .cache_dir = folder.path()})
      .jit(chain)
      .specialize_ranges({{"x", part(70)}}, {{"length", 65, 100}});
  const Function deployed = Runtime({.cache_dir = folder.path(), .never_compile = true}).jit(chain);
  for (std::int64_t length = 65; length <= 100; ++length) CHECK_NOTHROW(deployed.specialize({{"x", part(length)}}));
}

TEST_CASE_METHOD(VaryingFixture, "the many plans of two varying extents draw no warning about shapes") {
  std::vector<std::string> warnings;
  const Runtime runtime({.on_warning = [&](std::string_view text) { warnings.emplace_back(text); }});
  const Function function = runtime.jit(Chain::parse("varying x(0=rows, 2=columns); x -> relu"));
  CHECK(function.plan_ranges({{"x", {f32, {3, 2, 3}}}}, {{"rows", 1, 4096}, {"columns", 1, 4096}}).size() > 128);
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(VaryingFixture, "a call that does not suit the chain is refused although others of its range do") {
  const Runtime runtime;
  const Function function = runtime.jit(Chain::parse("varying x(0=n); x -> narrow(0, 0, 100)"));
  CHECK_NOTHROW(function.specialize({{"x", {f32, {120}}}}));
  CHECK_THROWS_WITH(function.specialize({{"x", {f32, {99}}}}), ContainsSubstring("within the extent 99"));
}

TEST_CASE_METHOD(VaryingFixture, "bad ranges are refused") {
  const Function function = Runtime().jit(softmax);
  const std::vector<NamedSpec> specs = {{"x", {f32, {3, 8}}}};
  CHECK_THROWS_WITH(function.plan_ranges(specs, {{"row", 1, 4}}), ContainsSubstring("'rows'"));
  CHECK_THROWS_WITH(function.plan_ranges(specs, {{"rows", 9, 4}}), ContainsSubstring("got 9 to 4"));
  CHECK_THROWS_WITH(function.plan_ranges(specs, {{"rows", 1, 2}, {"rows", 3, 4}}), ContainsSubstring("one range"));
}

TEST_CASE_METHOD(VaryingFixture, "an output of the wrong extent is refused although its range has a plan") {
  const Function function = Runtime().jit(softmax);
  call(function, 100);
  CHECK_THROWS_AS(function({{"x", {kRows, {f32, {100, 4096}}}}, {"out", {kResult, {f32, {99, 4096}}}}}), InputError);
  CHECK(gpu.work.size() == 1);
}

}  // namespace fusechain::test
