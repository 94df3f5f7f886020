// Runtime, Program and Function, with the real planner and compiler and the stand-in driver.

#include <future>

#include <fusechain/fusechain.hpp>

#include "allocation_count.hpp"
#include "api/explain.hpp"
#include "fake_gpu.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

// The stand-in runs no kernels, so nothing needs to be there.
constexpr cu::Address kIn = 1ULL << 40;
constexpr cu::Address kOut = 2ULL << 40;

struct ProgramFixture {
  void call(const Function& function, std::int64_t size, Stream stream = {}) const {
    const TensorSpec spec(f32, {size});
    function({{"x", {kIn, spec}}, {"out", {kOut, spec}}}, stream);
  }

  FakeGpu gpu{{Target{}, Target::named("sm_80")}};
  Chain relu = Chain::parse("x -> relu");
  Chain norm = Chain::parse("x -> instance_norm");
  Chain centre = Chain::parse("x -> sub(x -> mean)");
  TensorSpec vector{f32, {4096}};
  TensorSpec planes{f32, {4, 64, 512, 512}};  ///< one fits a cluster, but no block
};

int total(CompileCounts counts) { return counts.compiled + counts.cache_hits; }

}  // namespace

TEST_CASE_METHOD(ProgramFixture, "a program describes itself, and planning alone compiles nothing") {
  const Runtime runtime;
  const TensorSpec image(bf16, {2, 8, 4, 4}, channels_last);
  const Program program = runtime.plan(relu, {{"x", image}});
  REQUIRE(program.outputs().size() == 1);
  CHECK(program.outputs()[0].name == "out");
  CHECK(program.spec("out") == image);
  CHECK(program.workspace_bytes() == 0);
  CHECK(program.launches().at(0).operators == std::vector<std::string>{"relu"});
  CHECK_THAT(program.explain(), ContainsSubstring("1 launch for sm_90") && ContainsSubstring("pointwise: relu"));
  CHECK_THAT(program.sources().at(0), ContainsSubstring("#include \"fusechain/"));
  CHECK(total(program.compile_counts()) == 0);

  CHECK_THAT(program.ptx().at(0), ContainsSubstring(".target sm_90a"));
  CHECK_THAT(program.compile_logs().at(0), ContainsSubstring("registers"));
  CHECK(total(program.compile_counts()) == 1);
  CHECK(gpu.modules_loaded == 0);
}

TEST_CASE("explain gives each launch's operators, residency, geometry, work and cuts") {
  const std::vector<LaunchInfo> launches = {{.family = "contract",
                                             .schedule = "wgmma",
                                             .operators = {"linear", "layer_norm"},
                                             .residency = {"split"},
                                             .cuts = {"the row outgrows a tile"},
                                             .alternatives = {},
                                             .blocks = 132,
                                             .threads = 384,
                                             .cluster_size = 2,
                                             .shared_bytes = 200 << 10,
                                             .cooperative = true,
                                             .bytes_moved = 3 << 19,
                                             .flops = 137'438'953'472},
                                            {.family = "reduce",
                                             .schedule = "rows",
                                             .operators = {"layer_norm"},
                                             .residency = {"warp"},
                                             .cuts = {},
                                             .alternatives = {},
                                             .threads = 32,
                                             .bytes_moved = 1000}};
  CHECK(api::describe(launches) == R"(
1. contract: linear, layer_norm
   schedule   wgmma
   statistic  split: partial results go to a later launch
   grid       132 blocks of 384 threads, in clusters of 2, all resident at once, 200 KiB of shared memory each
   work       1.5 MiB moved, 137.4 GFLOP
   cut        the row outgrows a tile

2. reduce: layer_norm
   schedule   rows
   statistic  each group stays on chip, in one warp
   grid       1 block of 32 threads
   work       1000 B moved
)");
}

TEST_CASE_METHOD(ProgramFixture, "a renamed input hits the cache; a new constant, dtype, layout or target misses") {
  const Runtime runtime({.disk_cache_bytes = 0});
  const auto compiled = [&](const char* text, const char* name, const TensorSpec& spec) {
    return runtime.specialize(Chain::parse(text), {{name, spec}}).compile_counts().compiled;
  };
  CHECK(compiled("x -> add(1)", "x", vector) == 1);
  CHECK(compiled("total = other -> add(1)", "other", vector) == 0);
  CHECK(compiled("x -> add(1.0000001)", "x", vector) == 1);
  CHECK(compiled("x -> add(1)", "x", {f16, {4096}}) == 1);
  CHECK(compiled("x -> add(1)", "x", {f32, {4096}, Dims{2}}) == 1);
  FakeGpu::context_stack().push_back(gpu.create_context(1));
  CHECK(compiled("x -> add(1)", "x", vector) == 1);
  CHECK(runtime.counters().memory_hits == 1);
}

TEST_CASE_METHOD(ProgramFixture, "a cache filled for a named target serves that GPU where compiling is forbidden") {
  const TemporaryFolder folder;
  const Program ahead =
      Runtime({.target = Target::named("sm_90"), .cache_dir = folder.path()}).specialize(relu, {{"x", vector}});
  const Runtime deployed({.cache_dir = folder.path(), .never_compile = true});
  const Program program = deployed.specialize(relu, {{"x", vector}});
  CHECK(program.compile_counts().cache_hits == 1);
  CHECK_NOTHROW(program.launch_by_slot({kIn, kOut}));
  CHECK_THROWS_AS(deployed.specialize(relu, {{"x", {f32, {5}}}}), CompileError);

  CHECK_THROWS_AS(program.launch_by_slot({kIn + 4, kOut}), CompileError);
  ahead.compile_fallbacks();
  CHECK_NOTHROW(program.launch_by_slot({kIn + 4, kOut}));
  CHECK(deployed.cache_stats().disk_entries == 2);
}

TEST_CASE_METHOD(ProgramFixture, "any unaligned pointer takes the narrow plan, which is compiled on first need") {
  const Program program = Runtime().specialize(relu, {{"x", vector}});
  program.prepare();
  CHECK(gpu.modules_loaded == 1);
  program.launch_by_slot({kIn + 16, kOut});
  CHECK(total(program.compile_counts()) == 1);
  program.launch_by_slot({kIn, kOut + 8});
  CHECK(total(program.compile_counts()) == 2);
  program.launch_by_slot({kIn + 4, kOut});
  program.launch_by_slot({kIn, kOut});
  CHECK(gpu.modules_loaded == 2);
}

TEST_CASE_METHOD(ProgramFixture,
                 "a GPU that cannot hold a cluster gets the fallback, chosen once and before any launch") {
  const Program program = Runtime().specialize(norm, {{"x", planes}});
  REQUIRE(program.launches().at(0).cluster_size > 1);
  gpu.resident_clusters = 0;
  const DeviceBuffer workspace(program.workspace_bytes());
  for (int i = 0; i < 3; ++i) program.launch_by_slot({kIn, kOut}, {}, workspace);
  REQUIRE_FALSE(gpu.work.empty());
  for (const FakeGpu::Work& work : gpu.work) CHECK((work.cluster_size == 0 && !work.cooperative));
  CHECK(gpu.occupancy_queries == 1);
}

TEST_CASE_METHOD(ProgramFixture, "a green context's stream gets the fallback, and the primary context the best plan") {
  const Program program = Runtime({.schedule = "grid"}).specialize(centre, {{"x", {f32, {1 << 22}}}});
  REQUIRE((program.launches().at(0).cooperative && program.launches().at(0).blocks > 16));
  gpu.resident_blocks_per_sm = 2;
  FakeGpu::context_stack().push_back(gpu.driver().default_context());
  const auto is_cooperative_on = [&](Stream stream) {
    program.launch_by_slot({kIn, kOut}, stream);
    return gpu.work.back().cooperative;
  };
  const Stream green = gpu.create_stream(gpu.create_green_context(8, 8));
  for (int round = 0; round < 2; ++round) {
    CHECK(is_cooperative_on({}));
    CHECK_FALSE(is_cooperative_on(green));
  }
}

TEST_CASE_METHOD(ProgramFixture, "a launch runs in its stream's context and leaves the caller's as it was") {
  const Program program = Runtime().specialize(relu, {{"x", vector}});
  program.launch_by_slot({kIn, kOut});
  CHECK(gpu.work.back().context == gpu.driver().default_context());
  CHECK(FakeGpu::context_stack().empty());

  const cu::Context mine = gpu.create_context();
  const cu::Context theirs = gpu.create_context();
  FakeGpu::context_stack().push_back(mine);
  program.launch_by_slot({kIn, kOut});
  CHECK(gpu.work.back().context == mine);
  program.launch_by_slot({kIn, kOut}, gpu.create_stream(theirs));
  CHECK(gpu.work.back().context == theirs);
  CHECK_THROWS_WITH(program.launch_by_slot({kIn, kOut}, gpu.create_stream(gpu.create_context(1))),
                    ContainsSubstring("planned for sm_90") && ContainsSubstring("is sm_80"));
  CHECK(FakeGpu::context_stack() == std::vector{mine});

  gpu.recreate(mine);
  program.launch_by_slot({kIn, kOut});
  CHECK(gpu.modules_loaded == 4);
}

TEST_CASE_METHOD(ProgramFixture, "a function plans for the GPU of each call's stream") {
  const Function function = Runtime().jit(relu);
  const cu::Context ampere = gpu.create_context(1);
  call(function, 4096);
  call(function, 4096, gpu.create_stream(ampere));
  CHECK(gpu.work.back().context == ampere);
  CHECK(function.specialize({{"x", vector}}).target().arch == 90);
  FakeGpu::context_stack().push_back(ampere);
  CHECK(function.specialize({{"x", vector}}).target().arch == 80);
}

TEST_CASE_METHOD(ProgramFixture, "specialize returns the program that a call uses") {
  const Function function = Runtime().jit(relu);
  const bool call_first = GENERATE(true, false);
  if (call_first) call(function, 4096);
  const Program program = function.specialize({{"x", vector}});
  program.prepare();
  call(function, 4096);
  function.specialize({{"x", TensorView{kIn, vector}}}).prepare();
  CHECK(gpu.modules_loaded == 1);
  CHECK(function.specialize({{"x", vector}, {"out", {f16, {4096}}}}).spec("out").dtype() == f16);
  CHECK(function.specialize({{"x", vector}}).spec("out").dtype() == f32);
  CHECK_THROWS_AS(function.specialize(std::vector<NamedSpec>{}), InputError);
}

TEST_CASE_METHOD(ProgramFixture, "a function drops its least recently used program, whose holders keep it") {
  const Runtime runtime({.memory_cache_bytes = 0, .programs_per_function = 2});
  const Function function = runtime.jit(relu);
  const cu::Stream stream = gpu.create_stream();
  const Program held = function.specialize({{"x", vector}});
  held.prepare();
  gpu.begin_capture(stream);
  call(function, 100, stream);
  const cu::Graph graph = gpu.end_capture(stream);
  REQUIRE(graph != nullptr);

  for (const int size : {200, 300, 200, 400, 200}) call(function, size);
  CHECK(gpu.modules_loaded == 5);
  runtime.release_device_memory();
  CHECK(gpu.modules_live == 5);  // the plan for 300 is among the two that the runtime made last
  call(function, 500);
  runtime.release_device_memory();
  CHECK(gpu.modules_live == 5);
  CHECK_NOTHROW(held.launch_by_slot({kIn, kOut}));
  gpu.destroy(graph);
  runtime.release_device_memory();
  CHECK(gpu.modules_live == 4);
}

TEST_CASE_METHOD(ProgramFixture, "warm calls allocate nothing and consult no cache") {
  const Runtime runtime;
  const Function function = runtime.jit(centre);
  const TensorSpec spec(f32, {1 << 24});
  const Program program = function.specialize({{"x", spec}});
  REQUIRE(program.workspace_bytes() > 0);
  const cu::Stream stream = gpu.create_stream();
  gpu.record_work = false;
  const auto run = [&] {
    const std::size_t before = allocation_count();
    program.launch({{"x", kIn}, {"out", kOut}}, stream);
    function({{"x", {kIn, spec}}, {"out", {kOut, spec}}}, stream);
    (void)function.specialize({{"x", spec}});
    return allocation_count() - before;
  };
  CHECK(run() > 0);
  CHECK(run() == 0);
  CHECK(runtime.counters().memory_hits == 0);
}

TEST_CASE_METHOD(ProgramFixture, "hundreds of shapes for one chain draw one warning that names the extent") {
  std::vector<std::string> warnings;
  const Runtime runtime({.on_warning = [&](std::string_view text) { warnings.emplace_back(text); }});
  const Chain chain = Chain::parse("b -> add(tokens)");
  const auto plan = [&](std::int64_t length) {
    (void)runtime.plan(chain, {{"b", {f32, {8}}}, {"tokens", {f32, {2, length, 8}}}});
  };
  for (int i = 0; i < 150; ++i) plan(1 + i % 2);
  CHECK(warnings.empty());
  for (int length = 1; length <= 300; ++length) plan(length);
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring("extent 1 of 'tokens'"));
}

TEST_CASE_METHOD(ProgramFixture, "threads share a function over mixed shapes, streams and contexts while it evicts") {
  const Runtime runtime({.disk_cache_bytes = 0, .programs_per_function = 2});
  const Function function = runtime.jit(relu);
  const std::vector<cu::Context> contexts = {gpu.create_context(), gpu.create_context()};
  std::vector<std::future<void>> threads;
  for (std::size_t thread = 0; thread < 8; ++thread) {
    threads.push_back(std::async(std::launch::async, [&, thread] {
      const cu::Stream stream = gpu.create_stream(contexts[thread % 2]);
      for (std::size_t i = 0; i < 200; ++i)
        call(function, static_cast<std::int64_t>(100 + (thread + i / 20) % 3 * 100), stream);
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  CHECK(gpu.work.size() == 1600);
  CHECK(gpu.refusals.empty());
  CHECK(runtime.counters().compiled == 3);
  for (const cu::Context context : contexts) runtime.release_device_memory(gpu.create_stream(context));
  CHECK(gpu.modules_live <= 4);
}

}  // namespace fusechain::test
