// What a launch accepts and refuses.

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

// The stand-in runs no kernels, so nothing needs to be there.
constexpr cu::Address kA = 0x1000'0000;
constexpr cu::Address kB = 0x2000'0000;
constexpr cu::Address kC = 0x3000'0000;
constexpr cu::Address kD = 0x4000'0000;

struct BindingFixture {
  FakeGpu gpu;
  Runtime runtime;
  TensorSpec spec{f32, {8, 32}};
  Chain chain = Chain::parse("x -> mul(scale) -> add(bias)", {"scale"});
  Program program = runtime.plan(chain, {{"x", spec}, {"bias", {f32, {32}}}});
};

}  // namespace

TEST_CASE_METHOD(BindingFixture, "names bind in any order, and slots in theirs") {
  std::vector<std::vector<cu::Address>> seen;
  gpu.on_launch = [&](void** parameters) {
    // Four bytes of each, which is all that a scalar has.
    std::vector<cu::Address>& words = seen.emplace_back();
    for (int i = 0; i < 4; ++i) words.push_back(*static_cast<const std::uint32_t*>(parameters[i]));
  };
  program.launch({{"x", kA}, {"scale", 2}, {"bias", kB}, {"out", kC}});
  program.launch({{"out", reinterpret_cast<float*>(kC)}, {"bias", kB}, {"scale", 2.0}, {"x", kA}});
  program.launch_by_slot({kA, 2.0F, kB, kC});
  runtime.jit(chain)({{"scale", 2}, {"out", {kC, spec}}, {"x", {kA, spec}}, {"bias", {kB, {f32, {32}}}}});

  REQUIRE(seen.size() == 4);
  constexpr cu::Address kBitsOfTwo = 0x4000'0000;
  CHECK_THAT(seen[0], Catch::Matchers::UnorderedEquals(std::vector{kA, kBitsOfTwo, kB, kC}));
  for (const auto& words : seen) CHECK(words == seen[0]);
  CHECK(program.slot("bias") == 2);
  CHECK(program.slots()[1].kind == Slot::Kind::scalar);
}

TEST_CASE_METHOD(BindingFixture, "a wrong binding is refused by name, and nothing is enqueued") {
  const auto refusal = [&](List<Binding> bindings) -> std::string {
    try {
      program.launch(bindings);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  };
  CHECK(refusal({{"x", kA}, {"scale", 2}, {"out", kC}}) == "input 'bias' has no binding");
  CHECK_THAT(refusal({{"x", kA}, {"scale", 2}, {"bais", kB}, {"out", kC}}),
             ContainsSubstring("'bais'") && ContainsSubstring("did you mean 'bias'"));
  CHECK(refusal({{"x", kA}, {"x", kA}}) == "input 'x' is given more than once");
  CHECK(refusal({{"x", kA}, {"scale", 2}, {"bias", kB}, {"out", nullptr}}) ==
        "output 'out': expected a pointer to f32:8x32, got null");
  CHECK(refusal({{"x", kA + 2}, {"scale", 2}, {"bias", kB}, {"out", kC}}) ==
        "input 'x': expected an address that is a multiple of 4 for f32, got 0x10000002");
  CHECK(refusal({{"x", 1.5}, {"scale", 2}, {"bias", kB}, {"out", kC}}) ==
        "input 'x': expected a device pointer, got a number");
  CHECK(refusal({{"x", kA}, {"scale", kD}, {"bias", kB}, {"out", kC}}) ==
        "scalar 'scale': expected a number, got a device pointer");
  CHECK(refusal({{"x", DeviceBuffer(1020)}, {"scale", 2}, {"bias", kB}, {"out", kC}}) ==
        "input 'x': expected 1024 bytes for f32:8x32, got a buffer with 1020");
  CHECK_THROWS_WITH(program.launch_by_slot({kA, kB}), "expected 4 arguments, one per slot, got 2");

  const Function function = runtime.jit(chain);
  CHECK_THROWS_WITH(function({{"x", {kA, spec}}, {"scale", 2}, {"bias", {kB, spec}}}), "output 'out' has no binding");
  CHECK_THROWS_WITH(function({{"x", 1}, {"scale", 2}, {"bias", {kB, spec}}, {"out", {kC, spec}}}),
                    ContainsSubstring("'x'"));
  CHECK_THROWS_WITH(function({{"x", {kA, spec}}, {"scale", 2}, {"bias", {kB, spec}}, {"out", {kC, {f32, {8}}}}}),
                    ContainsSubstring("'out'"));
  CHECK_THROWS_WITH(runtime.plan(chain, {{"x", spec}, {"x", spec}}), ContainsSubstring("more than once"));
  CHECK(gpu.work.empty());
}

TEST_CASE_METHOD(BindingFixture, "what is written may overlap nothing, except exactly in place") {
  const auto launch = [&](cu::Address bias, cu::Address out) { program.launch_by_slot({kA, 1, bias, out}); };
  CHECK_NOTHROW(launch(kA, kC));
  CHECK_NOTHROW(launch(kB, kA));
  CHECK_NOTHROW(launch(kB, kA + 1024));
  CHECK_NOTHROW(launch(kB, kA - 1024));
  CHECK_THROWS_WITH(launch(kB, kA + 1020),
                    ContainsSubstring("output 'out'") && ContainsSubstring("overlaps input 'x'"));
  CHECK_THROWS_AS(launch(kB, kA - 1020), InputError);
  CHECK_THROWS_WITH(launch(kB, kB), ContainsSubstring("overlaps input 'bias'"));
  CHECK_THROWS_WITH(launch(kA, kA), ContainsSubstring("overlaps input 'bias'"));

  const Program transpose =
      runtime.plan(Chain::parse("x -> transpose(0, 1) -> relu"), {{"x", {f32, {32, 32}}}, {"out", {f32, {32, 32}}}});
  CHECK_THROWS_AS(transpose.launch_by_slot({kA, kA}), InputError);

  const Program norm = runtime.plan(Chain::parse("x -> batch_norm(mean, var, training=true)"),
                                    {{"x", spec}, {"mean", {f32, {32}}}, {"var", {f32, {32}}}});
  CHECK_THROWS_WITH(norm.launch({{"x", kA}, {"mean", kB}, {"var", kB}, {"out", kC}}),
                    ContainsSubstring("updated input 'mean'"));
}

TEST_CASE_METHOD(BindingFixture, "outputs may be different columns of one matrix") {
  const TensorSpec half(f32, {8, 32}, {64, 1});
  const Program split =
      runtime.plan(Chain::parse("a = x -> relu; b = x -> neg; return a, b"), {{"x", spec}, {"a", half}, {"b", half}});
  CHECK_NOTHROW(split.launch_by_slot({kA, kB, kB + 128}));
  CHECK_NOTHROW(split.launch_by_slot({kA, kB + 128, kB}));
  for (const cu::Address offset : {0U, 124U, 132U, 256U})
    CHECK_THROWS_AS(split.launch_by_slot({kA, kB, kB + offset}), InputError);
}

TEST_CASE_METHOD(BindingFixture, "a name shared by an input and an output binds twice, or once in place") {
  const Program shared = runtime.plan(Chain::parse("x = x -> relu; return x"), {{"x", spec}});
  CHECK_NOTHROW(shared.launch({{"x", kA}}));
  CHECK_THROWS_WITH(shared.launch({{"x", kA}, {"x", nullptr}}), ContainsSubstring("output 'x'"));
  CHECK_THROWS_WITH(shared.launch({{"x", nullptr}, {"x", kA}}), ContainsSubstring("input 'x'"));
  CHECK_THROWS_WITH(shared.launch({{"x", kA}, {"x", kB}, {"x", kC}}), ContainsSubstring("more than once"));
}

TEST_CASE_METHOD(BindingFixture, "an empty tensor may be null") {
  runtime.specialize(chain, {{"x", {f32, {0, 32}}}, {"bias", {f32, {32}}}}).launch_by_slot({nullptr, 1, kB, nullptr});
  CHECK(gpu.work.empty());
}

TEST_CASE_METHOD(BindingFixture, "a caller's workspace is checked, and then used instead of the runtime's") {
  const Program total = runtime.plan(Chain::parse("x -> sum"), {{"x", {f32, {1 << 24}}}});
  const std::size_t bytes = total.usual_workspace_bytes();
  REQUIRE(bytes > 0);
  const auto launch = [&](Workspace workspace) { total.launch_by_slot({kA, kB}, {}, workspace); };
  CHECK_THROWS_WITH(launch({kC, bytes - 1}),
                    ContainsSubstring("workspace: expected " + std::to_string(bytes) + " bytes"));
  CHECK_THROWS_WITH(launch({kC + 128, bytes}), ContainsSubstring("multiple of 256"));
  CHECK_THROWS_AS(launch({nullptr, bytes}), InputError);
  CHECK_THROWS_WITH(launch({kA + 256, bytes}), ContainsSubstring("overlaps input 'x'"));

  const DeviceBuffer own(bytes);
  launch(own);
  CHECK(gpu.allocations.size() == 1);
  launch({});
  CHECK(gpu.allocations.size() == 2);
}

TEST_CASE_METHOD(BindingFixture, "misaligned tensors take the runtime's workspace if the caller's has the usual size") {
  const Program total = runtime.plan(Chain::parse("x -> sum"), {{"x", {f32, {1 << 24}}}});
  REQUIRE(total.usual_workspace_bytes() < total.workspace_bytes());
  const DeviceBuffer whole(total.workspace_bytes());
  const DeviceBuffer usual(total.usual_workspace_bytes());
  total.launch_by_slot({kA + 4, kB}, {}, whole);
  CHECK(gpu.allocations.size() == 2);
  total.launch_by_slot({kA + 4, kB}, {}, usual);
  CHECK(gpu.allocations.size() == 3);
}

TEST_CASE("without a GPU, bindings are checked first and then the launch is a clear error") {
  if (has_gpu()) return;
  const Runtime runtime;
  const Chain chain = Chain::parse("x -> relu");
  const TensorSpec spec(f32, {4});
  const Program program = runtime.plan(chain, {{"x", spec}});
  CHECK(program.target() == Target{});
  CHECK_THROWS_AS(program.launch({{"x", kA}, {"out", nullptr}}), InputError);
  CHECK_THROWS_WITH(program.launch({{"x", kA}, {"out", kB}}), ContainsSubstring("no GPU"));
  CHECK_THROWS_AS(runtime.jit(chain)({{"x", {kA, spec}}, {"out", {nullptr, spec}}}), InputError);
  CHECK_THROWS_AS(runtime.jit(chain)({{"x", {kA, spec}}, {"out", {kB, spec}}}), DeviceError);
  CHECK_THROWS_AS(program.prepare(), DeviceError);
  CHECK_THROWS_AS(DeviceBuffer(4), DeviceError);
  CHECK_THAT(environment().driver_problem, ContainsSubstring("no GPU"));
}

}  // namespace fusechain::test
