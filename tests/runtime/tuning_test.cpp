// What tuning times, what it chooses, and how its choices are kept. The fake GPU has the times that a test gives it.

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

/// Its small L2 is soon emptied.
constexpr Target kSmallGpu = {.l2_bytes = 1 << 16};

struct TuningFixture {
  TuningFixture() {
    gpu.milliseconds = [](const FakeGpu::Work& work) { return work.threads == 256 ? 1.0F : 2.0F; };
  }

  [[nodiscard]] RuntimeOptions tuned() {
    return {.cache_dir = folder.path(),
            .on_warning = [this](std::string_view text) { warnings.emplace_back(text); },
            .tune = true};
  }
  [[nodiscard]] Program plan(const RuntimeOptions& options) const { return Runtime(options).plan(softmax, specs); }
  static int threads_of(const Program& program) { return program.launches().at(0).threads; }

  FakeGpu gpu{{kSmallGpu}};
  TemporaryFolder folder;
  std::vector<std::string> warnings;
  Chain softmax = Chain::parse("x -> softmax(1)");
  std::vector<NamedSpec> specs = {{"x", {f32, {2048, 200}}}};
};

}  // namespace

TEST_CASE_METHOD(TuningFixture, "tuning takes the fastest of its trials, whose words ask for the same plan") {
  const Program program = plan(tuned());
  CHECK(threads_of(plan({})) != 256);
  CHECK(threads_of(program) == 256);
  REQUIRE(program.tunings().size() == 1);
  const auto& [operators, trials, chosen] = program.tunings()[0];
  CHECK(operators == std::vector<std::string>{"softmax"});
  CHECK(trials.at(0).launches == std::vector{plan({}).launches()[0].schedule});
  CHECK(trials.at(0).microseconds == 2000);
  CHECK(trials.at(chosen).microseconds == 1000);
  CHECK(plan({.schedule = trials[chosen].schedule}).sources() == program.sources());
  CHECK_THAT(program.explain(true), ContainsSubstring("tuning found another faster"));
  CHECK(gpu.allocations.empty());
  CHECK(gpu.refusals.empty());
  CHECK(warnings.empty());
}

TEST_CASE_METHOD(TuningFixture, "a lead that may be noise does not replace the cost model's choice") {
  gpu.milliseconds = [](const FakeGpu::Work& work) { return work.threads == 256 ? 0.995F : 1.0F; };
  CHECK(plan(tuned()).sources() == plan({}).sources());
}

TEST_CASE_METHOD(TuningFixture, "tuning gives no kernel a tensor of the caller's") {
  constexpr cu::Address kInput = 1ULL << 40;
  int launches_on_input = 0;
  gpu.on_launch = [&](void** parameters) { launches_on_input += *static_cast<cu::Address*>(parameters[0]) == kInput; };
  const TensorView x = {kInput, specs[0].spec};
  const cu::Stream stream = gpu.create_stream();
  Runtime(tuned()).jit(softmax)({{"x", x}, {"out", x}}, stream);
  CHECK(launches_on_input == 1);
  CHECK(gpu.work.size() > 10);
  CHECK(std::ranges::count(gpu.work, stream, &FakeGpu::Work::stream) == std::ssize(gpu.work));
}

TEST_CASE_METHOD(TuningFixture, "choices travel with the cache, and only a runtime that tunes reads them") {
  const Program first = plan(tuned());
  const TemporaryFolder copy;
  std::filesystem::copy(folder.path(), copy.path());
  gpu.work.clear();
  RuntimeOptions deployed = tuned();
  deployed.cache_dir = copy.path();
  deployed.never_compile = true;
  const Program second = Runtime(deployed).specialize(softmax, specs);
  CHECK(second.sources() == first.sources());
  CHECK(second.tunings().at(0).trials.back().estimated_microseconds ==
        first.tunings()[0].trials.back().estimated_microseconds);
  CHECK(gpu.work.empty());
  CHECK(warnings.empty());
  CHECK(plan({.cache_dir = folder.path()}).sources() == plan({}).sources());
}

TEST_CASE_METHOD(TuningFixture, "a choice that is damaged or cleared is timed again") {
  const Runtime runtime(tuned());
  static_cast<void>(runtime.plan(softmax, specs));
  const std::size_t work = gpu.work.size();
  static_cast<void>(runtime.plan(softmax, specs));
  CHECK(gpu.work.size() == work);

  for (const auto& file : std::filesystem::directory_iterator(folder.path()))
    std::filesystem::resize_file(file, file.file_size() - 1);
  CHECK(threads_of(plan(tuned())) == 256);
  CHECK(gpu.work.size() == 2 * work);

  runtime.clear_cache();
  CHECK(std::filesystem::is_empty(folder.path()));
  CHECK(threads_of(runtime.plan(softmax, specs)) == 256);
  CHECK(gpu.work.size() == 3 * work);
}

TEST_CASE_METHOD(TuningFixture, "each layer gets its own choice, and equal layers are timed once") {
  gpu.milliseconds = [](const FakeGpu::Work& work) { return static_cast<float>(work.blocks); };
  const Chain layers = Chain::parse("x -> linear(w) -> relu -> linear(w) -> relu -> linear(w) -> relu -> linear(v)");
  const std::vector<NamedSpec> shapes = {
      {"x", {bf16, {64, 4096}}}, {"w", {bf16, {4096, 4096}}}, {"v", {bf16, {64, 4096}}}};
  const Program program = Runtime(tuned()).plan(layers, shapes);
  REQUIRE(program.tunings().size() == 3);
  std::vector<std::string> expected;
  for (const int layer : {0, 1, 1, 2}) {
    const Tuning& tuning = program.tunings()[layer];
    std::ranges::copy(tuning.trials.at(tuning.chosen).launches, std::back_inserter(expected));
  }
  std::vector<std::string> schedules;
  for (const LaunchInfo& launch : program.launches()) schedules.push_back(launch.schedule);
  CHECK(schedules == expected);
  CHECK(program.sources() != Runtime().plan(layers, shapes).sources());
}

TEST_CASE_METHOD(TuningFixture, "a range is timed once, and not just at its capacity") {
  const Function function = Runtime(tuned()).jit(Chain::parse("varying x(0=rows); x -> softmax(1)"));
  const Program program = function.specialize({{"x", {f32, {1500, 200}}}});
  const std::size_t work = gpu.work.size();
  CHECK(threads_of(program) == 256);
  const auto is_kernel = [](const FakeGpu::Work& each) { return !each.kernel.empty(); };
  const FakeGpu::Work& first = *std::ranges::find_if(gpu.work, is_kernel);
  CHECK(first.blocks < plan({}).launches()[0].blocks);
  CHECK(function.specialize(specs).sources() == program.sources());
  CHECK(gpu.work.size() == work);
}

TEST_CASE_METHOD(TuningFixture, "what cannot be timed is left to the cost model, with one warning, and not stored") {
  RuntimeOptions options = tuned();
  std::string reason;
  SECTION("no memory") {
    gpu.memory_limit = 1 << 20;
    reason = "could not allocate";
  }
  SECTION("no compiles") {
    options.never_compile = true;
    reason = "never_compile";
  }
  SECTION("another GPU") {
    options.target = Target::named("sm_80");
    reason = "planned for sm_80";
  }
  const Runtime runtime(options);
  for (int call = 0; call < 2; ++call) CHECK(runtime.plan(softmax, specs).tunings().empty());
  REQUIRE(warnings.size() == 1);
  CHECK_THAT(warnings[0], ContainsSubstring(reason));
  CHECK(gpu.allocations.empty());

  gpu.memory_limit = 1 << 30;
  CHECK(threads_of(plan(tuned())) == 256);
}

TEST_CASE_METHOD(TuningFixture, "a call that is captured, or has only some of the SMs, is launched untimed") {
  const bool is_captured = GENERATE(true, false);
  const cu::Stream stream = gpu.create_stream(is_captured ? nullptr : gpu.create_green_context(64, 2));
  if (is_captured) gpu.begin_capture(stream);
  const TensorView x = {1ULL << 40, specs[0].spec};
  Runtime(tuned()).jit(softmax)({{"x", x}, {"out", x}}, stream);
  CHECK(gpu.work.size() == 1);
  CHECK_THAT(warnings.at(0), ContainsSubstring(is_captured ? "captured" : "64 of the GPU's 132 SMs"));
  if (is_captured) CHECK(gpu.end_capture(stream) != nullptr);
}

TEST_CASE("tuning cannot go with a forced schedule") {
  CHECK_THROWS_WITH(Runtime({.schedule = "grid", .tune = true}), ContainsSubstring("cannot go with schedule 'grid'"));
}

}  // namespace fusechain::test
