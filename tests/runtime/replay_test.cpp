// Loading and replaying plans that are written out by hand, against the stand-in driver.

#include <array>
#include <cstring>
#include <future>
#include <set>

#include <fusechain/error.hpp>

#include "fake_gpu.hpp"
#include "runtime/loaded_plan.hpp"
#include "runtime/scratch_pool.hpp"
#include "support/catch.hpp"

namespace fusechain::runtime {
namespace {

using test::FakeGpu;
using Kind = plan::Buffer::Kind;

constexpr std::size_t kMiB = 1 << 20;

LaunchInfo geometry(std::int64_t blocks, int cluster_size = 1, bool cooperative = false) {
  LaunchInfo info;
  info.blocks = blocks;
  info.threads = 128;
  info.cluster_size = cluster_size;
  info.cooperative = cooperative;
  return info;
}

/// Buffers 0 to 2 are input 1, output 0 and the second 256 bytes of the workspace.
plan::Plan plan_of(std::vector<plan::Step> steps) {
  return {{{Kind::input, 1, 0, 1024, bf16}, {Kind::output, 0, 0, 1024, f32}, {Kind::workspace, 0, 256, 64, f32}},
          {},
          std::move(steps),
          512,
          {}};
}

struct ReplayFixture {
  std::shared_ptr<LoadedPlan> load(const plan::Plan& plan, cu::Stream stream = nullptr) const {
    const auto kernel =
        std::make_shared<const jit::CompiledKernel>(jit::CompiledKernel{"kernel", "NVRTC 13.0", "", "", "", "\177ELF"});
    return std::make_shared<LoadedPlan>(queue(stream), plan, std::vector(plan.steps.size(), kernel));
  }
  [[nodiscard]] std::shared_ptr<LoadedPlan> load(const LaunchInfo& info, cu::Stream stream = nullptr) const {
    return load(plan_of({plan::Launch{info, {}, nullptr}}), stream);
  }
  [[nodiscard]] Queue queue(cu::Stream stream = nullptr) const { return {gpu.driver(), stream}; }
  cu::Address scratch(cu::Stream stream, std::size_t bytes = 100) { return pool.acquire(queue(stream), bytes).address; }

  FakeGpu gpu;
  ScratchPool pool;
};

template <class T>
T parameter(void** parameters, std::size_t index) {
  T value;
  std::memcpy(&value, parameters[index], sizeof(T));
  return value;
}

}  // namespace

TEST_CASE_METHOD(ReplayFixture, "a replay enqueues each step with its geometry and arguments") {
  LaunchInfo resident = geometry(32, 16, true);
  resident.shared_bytes = 200000;
  const std::vector<plan::Argument> arguments = {plan::PointerArgument{1}, plan::ScalarArgument{0},
                                                 plan::PointerArgument{0}, plan::PointerArgument{2}};
  const auto loaded = load(plan_of(
      {plan::Zero{2}, plan::Launch{resident, arguments, nullptr}, plan::Launch{geometry(5), arguments, nullptr}}));

  const DeviceBuffer workspace(512);
  gpu.on_launch = [&](void** parameters) {
    CHECK(parameter<cu::Address>(parameters, 0) == 0x2000);
    CHECK(parameter<float>(parameters, 1) == 2.5F);
    CHECK(parameter<cu::Address>(parameters, 2) == 0x1000);
    CHECK(parameter<cu::Address>(parameters, 3) == workspace.address() + 256);
  };
  const cu::Stream stream = gpu.create_stream();
  const std::array<Argument, 2> inputs = {2.5, 0x1000ULL};
  const std::array<Argument, 1> outputs = {0x2000ULL};
  loaded->replay(queue(stream), {inputs, outputs, {}, workspace.address()});

  REQUIRE(gpu.work.size() == 3);
  for (const FakeGpu::Work& work : gpu.work) CHECK(work.stream == stream);
  CHECK(gpu.work[0].address == workspace.address() + 256);
  CHECK(gpu.work[0].bytes == 64);
  CHECK(gpu.work[1].blocks == 32);
  CHECK(gpu.work[1].threads == 128);
  CHECK(gpu.work[1].shared_bytes == 200000);
  CHECK(gpu.work[1].cluster_size == 16);
  CHECK(gpu.work[1].cooperative);
  CHECK(gpu.work[2].cluster_size == 0);
  CHECK_FALSE(gpu.work[2].cooperative);
}

TEST_CASE_METHOD(ReplayFixture, "a tensor map is encoded again only when its pointer changes") {
  // More than fit on the stack.
  constexpr int kMaps = 40;
  std::vector<plan::Argument> arguments(kMaps - 1, plan::TensorMapArgument{0, 32, false, {64, 8}, {128}, {16, 8}});
  arguments.emplace_back(plan::TensorMapArgument{1, 0, true, {256}, {}, {32}});
  const auto loaded = load(plan_of({plan::Launch{geometry(1), arguments, nullptr}}));

  const auto replay = [&](cu::Address input) {
    gpu.on_launch = [&](void** parameters) {
      CHECK(parameter<cu::TensorMap>(parameters, 0).opaque ==
            std::array<std::uint64_t, 16>{input + 32, cu::kMapUint16, 2, 64, 128, 16});
      CHECK(parameter<cu::TensorMap>(parameters, kMaps - 1).opaque ==
            std::array<std::uint64_t, 16>{0x9000, cu::kMapTfloat32, 1, 256, 0, 32});
    };
    loaded->replay(queue(), {std::array<Argument, 2>{0, input}, std::array<Argument, 1>{0x9000ULL}});
    return std::exchange(gpu.maps_encoded, 0);
  };
  CHECK(replay(0x1000) == kMaps);
  CHECK(replay(0x1000) == 0);
  CHECK(replay(0x2000) == kMaps - 1);
}

TEST_CASE_METHOD(ReplayFixture, "an im2col map is encoded with its corners and steps") {
  const plan::WindowStarts windows = {.lower_corner = {1, 0, 0}, .upper_corner = {3, 0, 0}, .steps = {2, 1, 1}};
  const plan::TensorMapArgument map{0, 0, false, {64, 9, 9, 1, 1}, {128, 1152, 16, 16}, {64, 96}, windows};
  const auto loaded = load(plan_of({plan::Launch{geometry(1), {map}, nullptr}}));
  gpu.on_launch = [&](void** parameters) {
    CHECK(parameter<cu::TensorMap>(parameters, 0).opaque ==
          std::array<std::uint64_t, 16>{0x1000, cu::kMapUint16, 5, 64, 128, 64, 96, 1, 3, 2});
  };
  loaded->replay(queue(), {std::array<Argument, 2>{0, 0x1000ULL}, std::array<Argument, 1>{0x9000ULL}});
  CHECK(gpu.maps_encoded == 1);
}

TEST_CASE_METHOD(ReplayFixture, "a plan fits only if the blocks that wait for each other can be resident") {
  CHECK(load(geometry(100000))->fits());
  CHECK(load(geometry(132, 1, true))->fits());
  CHECK_FALSE(load(geometry(133, 1, true))->fits());
  CHECK(load(geometry(1600, 16))->fits());
  CHECK(load(geometry(7 * 16, 16, true))->fits());
  CHECK_FALSE(load(geometry(8 * 16, 16, true))->fits());
  gpu.resident_clusters = GENERATE(0, -1);
  CHECK_FALSE(load(geometry(16, 16))->fits());
}

TEST_CASE_METHOD(ReplayFixture, "a context with a share of the SMs holds only what fits that share") {
  const auto fits = [&](cu::Context context, const LaunchInfo& info) {
    return load(info, gpu.create_stream(context))->fits();
  };
  CHECK(load(geometry(132, 1, true))->fits());
  const cu::Context green = gpu.create_green_context(16, 8);
  const std::vector ungrouped = {gpu.create_green_context(16, 0), gpu.create_mps_context(16, true),
                                 gpu.create_mps_context(16, false)};
  for (const cu::Context context : {green, ungrouped[0], ungrouped[1], ungrouped[2]}) {
    CHECK(fits(context, geometry(100000)));
    CHECK(fits(context, geometry(16, 1, true)));
    CHECK_FALSE(fits(context, geometry(17, 1, true)));
    CHECK(fits(context, geometry(1600, 2)));
    CHECK(fits(context, geometry(1600, 8)) == (context == green));
    CHECK_FALSE(fits(context, geometry(1600, 16)));
  }
  CHECK(fits(green, geometry(16, 4, true)));
  CHECK_FALSE(fits(green, geometry(20, 4, true)));
  CHECK(load(geometry(132, 1, true))->fits());
}

TEST_CASE("a driver from before green contexts gives a context the whole GPU") {
  const FakeGpu gpu({Target{}}, 12000);
  CHECK(gpu.driver().context_resource == nullptr);
  CHECK(Queue(gpu.driver(), nullptr).context().share().sm_count == 132);
}

TEST_CASE_METHOD(ReplayFixture, "a caller's resource lives as long as the graph that it was given to") {
  const Stream stream = gpu.create_stream();
  const auto resource = std::make_shared<int>();
  CHECK_FALSE(stream.capturing());
  stream.keep_with_graph(resource);
  CHECK(resource.use_count() == 1);

  gpu.begin_capture(stream.handle());
  CHECK(stream.capturing());
  stream.keep_with_graph(resource);
  const cu::Graph graph = gpu.end_capture(stream.handle());
  CHECK(resource.use_count() == 2);
  gpu.destroy(graph);
  CHECK(resource.use_count() == 1);
}

TEST_CASE_METHOD(ReplayFixture, "a cubin that the driver refuses is an error that names both versions") {
  gpu.refuse_modules = true;
  CHECK_THROWS_WITH(load(geometry(1)),
                    ContainsSubstring("compiled by NVRTC 13.0") && ContainsSubstring("driver for CUDA 13.0"));
  CHECK(FakeGpu::context_stack().empty());
}

TEST_CASE("code runs on later minor revisions of its architecture only") {
  const auto gpu = [](int arch) { return DeviceInfo{"card", {.arch = arch}, 0}; };
  CHECK_NOTHROW(require_compatible(gpu(86), 80));
  CHECK_THROWS_AS(require_compatible(gpu(80), 86), DeviceError);
  CHECK_THROWS_WITH(require_compatible(gpu(100), 90), ContainsSubstring("sm_90") && ContainsSubstring("sm_100"));
}

TEST_CASE_METHOD(ReplayFixture, "dead code is unloaded by the next load in its context, never by a destructor") {
  const cu::Context other = gpu.create_context();
  load(geometry(1)).reset();
  CHECK(gpu.modules_live == 1);
  load(geometry(1), gpu.create_stream(other)).reset();
  CHECK(gpu.modules_live == 2);
  for (int i = 0; i < 10; ++i) load(geometry(1)).reset();
  CHECK(gpu.modules_live == 2);

  gpu.recreate(other);
  load(geometry(1), gpu.create_stream(other)).reset();
  CHECK(gpu.refusals.empty());
}

TEST_CASE_METHOD(ReplayFixture, "each stream has scratch of its own, which grows in place of the old") {
  const cu::Stream stream = gpu.create_stream();
  const cu::Address first = scratch(stream);
  CHECK(scratch(stream, 200) == first);
  CHECK(std::set{first, scratch(gpu.create_stream()), scratch(nullptr)}.size() == 3);

  gpu.memory_limit = 12 * kMiB;
  CHECK(gpu.allocations.at(scratch(stream, 6 * kMiB)) >= 6 * kMiB);
  CHECK(gpu.allocations.at(scratch(stream, 9 * kMiB)) >= 9 * kMiB);
  CHECK_THROWS_WITH(scratch(stream, 20 * kMiB), ContainsSubstring("bytes of workspace"));
  CHECK(gpu.allocations.contains(scratch(stream)));
  CHECK(gpu.allocations.size() == 3);
}

TEST_CASE_METHOD(ReplayFixture, "short-lived streams do not pile up scratch") {
  const cu::Stream regular = gpu.create_stream();
  const cu::Address address = scratch(regular);
  for (int i = 0; i < 200; ++i) {
    scratch(gpu.create_stream());
    REQUIRE(scratch(regular) == address);
  }
  CHECK(gpu.allocations.size() == ScratchPool::kStreamsPerContext);
}

TEST_CASE_METHOD(ReplayFixture, "two threads on one stream take turns with its scratch") {
  std::future<void> second;
  {
    const ScratchPool::Lease lease = pool.acquire(queue(), 100);
    second = std::async(std::launch::async, [&] { scratch(nullptr); });
    CHECK(second.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout);
  }
  CHECK_NOTHROW(second.get());
}

TEST_CASE_METHOD(ReplayFixture, "a graph owns its code and scratch, and getting them does not spoil the capture") {
  const cu::Stream stream = gpu.create_stream();
  std::set<cu::Address> blocks = {scratch(stream)};
  std::vector<cu::Graph> graphs;
  for (int i = 0; i < 2; ++i) {
    gpu.begin_capture(stream);
    load(geometry(1), stream)->replay(queue(stream), {});
    const cu::Address small = scratch(stream, 100);
    CHECK(scratch(stream, 50) == small);
    blocks.insert({small, scratch(stream, 1000)});
    graphs.push_back(gpu.end_capture(stream));
    REQUIRE(graphs.back() != nullptr);
  }
  CHECK(blocks.size() == 5);

  const auto collect = [&] {
    const Queue current = queue();
    pool.release(current.context());
    current.context().free_retired_memory();
    current.context().unload_retired_modules();
  };
  for (const cu::Graph graph : graphs) {
    collect();
    const int modules = gpu.modules_live;
    CHECK(gpu.allocations.size() == 2 * static_cast<std::size_t>(modules));
    gpu.destroy(graph);
    collect();
    CHECK(gpu.modules_live == modules - 1);
  }
  CHECK(gpu.allocations.empty());
  CHECK(gpu.refusals.empty());
}

TEST_CASE_METHOD(ReplayFixture, "loading and freeing on one stream does not spoil a capture on another") {
  const cu::Stream captured = gpu.create_stream();
  gpu.begin_capture(captured);
  for (std::size_t size = 1; size < 3; ++size) {
    load(geometry(1)).reset();
    scratch(nullptr, size * kMiB);
  }
  CHECK(gpu.end_capture(captured) != nullptr);
  CHECK(gpu.refusals.empty());
}

}  // namespace fusechain::runtime
