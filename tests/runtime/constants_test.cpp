// When what follows from constant inputs is computed, and who owns it.

#include <utility>

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

constexpr cu::Address kActivations = 1ULL << 40;
constexpr cu::Address kWeight = 2ULL << 40;
constexpr cu::Address kOtherWeight = 3ULL << 40;
constexpr cu::Address kProduct = 4ULL << 40;

struct ConstantsFixture {
  /// Returns the launches that the call made beyond those of every call.
  std::size_t preparations(const Function& called, cu::Address weight = kWeight, std::int64_t rows = 1000) {
    const TensorSpec x(f32, {rows, 1024});
    gpu.work.clear();
    called({{"x", {kActivations, x}}, {"w", {weight, square}}, {"out", {kProduct, x}}}, stream);
    return gpu.work.size() - called.specialize({{"x", x}, {"w", square}}).launches().size();
  }

  FakeGpu gpu;
  Runtime runtime;
  cu::Stream stream = gpu.create_stream();
  TensorSpec square{f32, {1024, 1024}};
  Chain chain = Chain::parse("constant w; varying x(0=rows); x -> linear(w)");
  Function function = runtime.jit(chain);
};

}  // namespace

TEST_CASE_METHOD(ConstantsFixture, "a constant weight is split once, until its address changes or refresh is called") {
  CHECK(function.constant_bytes() == 0);
  CHECK(preparations(function) == 1);
  CHECK(preparations(function) == 0);
  CHECK(preparations(function, kOtherWeight) == 1);
  CHECK(preparations(function, kOtherWeight) == 0);
  CHECK(function.constant_bytes() == function.specialize({{"x", square}, {"w", square}}).constant_bytes());
  function.refresh();
  CHECK(function.constant_bytes() == 0);
  CHECK(preparations(function, kOtherWeight) == 1);
}

TEST_CASE_METHOD(ConstantsFixture, "the plans of one function share what they derive alike") {
  REQUIRE(preparations(function) == 1);
  const std::size_t bytes = function.constant_bytes();
  CHECK(preparations(function, kWeight, 2000) == 0);
  CHECK(function.constant_bytes() == bytes);
}

TEST_CASE_METHOD(ConstantsFixture, "equal layers share their kernels but not their weights") {
  const Function other = runtime.jit(chain);
  CHECK(preparations(function) == 1);
  const int modules = gpu.modules_loaded;
  CHECK(preparations(other, kOtherWeight) == 1);
  CHECK(preparations(function) == 0);
  CHECK(gpu.modules_loaded == modules);
}

TEST_CASE_METHOD(ConstantsFixture, "a graph keeps the derived buffers that it captured") {
  const bool is_warm = GENERATE(true, false);
  if (is_warm) preparations(function);
  gpu.begin_capture(stream);
  CHECK(preparations(function) == (is_warm ? 0 : 1));
  const cu::Graph graph = gpu.end_capture(stream);
  REQUIRE(graph != nullptr);
  CHECK(preparations(function) == (is_warm ? 0 : 1));  // a capture runs nothing

  function.refresh();
  runtime.release_device_memory();
  CHECK_FALSE(gpu.allocations.empty());
  gpu.destroy(graph);
  runtime.release_device_memory();
  CHECK(gpu.allocations.empty());
  CHECK(gpu.refusals.empty());
}

TEST_CASE_METHOD(ConstantsFixture, "a convolution with constant parameters and a batch norm is one launch") {
  const TensorSpec channels(bf16, {64});
  const std::vector<NamedSpec> specs = {{"x", {bf16, {8, 64, 56, 56}, channels_last}},
                                        {"w", {bf16, {64, 64, 3, 3}}},
                                        {"m", channels},
                                        {"v", channels},
                                        {"g", channels},
                                        {"b", channels}};
  const std::string layer = "x -> conv2d(w, padding=1) -> batch_norm(m, v, g, b) -> relu";
  const Program frozen = runtime.plan(Chain::parse("constant w, m, v, g, b; " + layer), specs);
  CHECK(runtime.plan(Chain::parse(layer), specs).launches().size() > 1);
  CHECK(frozen.launches().size() == 1);
  CHECK_THAT(frozen.sources().at(0), !ContainsSubstring("square_root"));
  CHECK_THAT(frozen.explain(), ContainsSubstring("Once, from the constants"));
}

}  // namespace fusechain::test
