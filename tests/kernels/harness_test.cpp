// The harness must pass what is right and fail what is slightly wrong. These tests play the kernel's part themselves.
#include <string>

#include <fmt/core.h>

#include "ir/elements.hpp"
#include "kernels/random_case.hpp"
#include "kernels/trial.hpp"
#include "kernels/walk.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

void store(const HostTensor& tensor, const TensorSpec& spec, std::string& bytes) {
  auto value = tensor.values.begin();
  walk<1>(ir::sizes_of(spec.shape()), {ir::sizes_of(spec.strides())},
          [&](Offsets<1> at) { ir::store_element(spec.dtype(), bytes.data(), at[0], *value++); });
}

// The memory that perfect kernels would leave.
emu::Bindings perfect(const Trial& trial) {
  const Evaluation reference = trial.reference();
  const ir::Graph& graph = trial.graph();
  emu::Bindings after = trial.before({});
  for (std::size_t slot = 0; slot < graph.outputs.size(); ++slot) {
    store(reference.outputs.at(graph.outputs[slot].name), graph.outputs[slot].spec.exact(), after.outputs[slot].bytes);
  }
  for (const ir::Update& update : graph.updates) {
    const ir::GraphInput& input = graph.inputs[update.slot];
    store(reference.updated.at(input.name), input.spec.exact(), after.inputs[update.slot].bytes);
  }
  return after;
}

// Whether the results of the chain `wrong` pass for those of `right`.
bool passes_for(const std::string& right, const std::string& wrong, const std::string& tensors) {
  const Trial trial(Case::parse(right + " | " + tensors));
  return trial.judge({}, perfect(Trial(Case::parse(wrong + " | " + tensors)))).failure.empty();
}

TEST_CASE("a random case survives its own text, and its reference passes", "[harness]") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const std::string line = to_string(random_case(seed, Size::emulator));
    INFO(line);
    CHECK(to_string(Case::parse(line)) == line);
    const Trial trial(Case::parse(line));
    CHECK(trial.judge({}, perfect(trial)).failure.empty());
  }
}

TEST_CASE("one dropped or doubled term fails", "[harness]") {
  CHECK(passes_for("x -> sum(1)", "x -> sum(1)", "x=f32:4x20000"));
  CHECK_FALSE(passes_for("x -> sum(1)", "x -> narrow(1, 1, 19999) -> sum(1)", "x=f32:4x20000"));
  CHECK_FALSE(passes_for("x -> var(1)", "x -> narrow(1, 1, 4999) -> var(1)", "x=f32:4x5000"));
  CHECK_FALSE(passes_for("x -> logsumexp(1)", "x -> narrow(1, 1, 4999) -> logsumexp(1)", "x=f32:4x5000"));
  for (const char* tensors : {"x=f32:8x512 w=f32:8x512 --matmul=tf32", "x=bf16:8x512 w=bf16:8x512"}) {
    CHECK_FALSE(passes_for("x -> linear(w)", "x -> narrow(1, 1, 511) -> linear(w -> narrow(1, 1, 511))", tensors));
  }
}

TEST_CASE("too little precision fails", "[harness]") {
  const std::string rounded = R"(x -> cast("f16") -> cast("f32") -> linear(w))";
  const std::string both = R"(x -> cast("{0}") -> cast("f32") -> linear(w -> cast("{0}") -> cast("f32")))";
  for (const char* tensors :
       {"x=f32:8x64@4,1 w=f32:8x64@4,1 --matmul=tf32", "x=f32:8x4096@4,1 w=f32:8x4096@4,1 --matmul=tf32"}) {
    CHECK(passes_for("x -> linear(w)", fmt::format(fmt::runtime(both), "f16"), tensors));  // which rounds as tf32 does
  }
  for (const char* tensors : {"x=f32:8x64 w=f32:8x64 --matmul=tf32", "x=f32:8x4096 w=f32:8x4096 --matmul=tf32"}) {
    CHECK_FALSE(passes_for("x -> linear(w)", fmt::format(fmt::runtime(both), "bf16"), tensors));
  }
  CHECK_FALSE(passes_for("x -> linear(w)", rounded, "x=f32:32x64 w=f32:32x64"));
  CHECK_FALSE(passes_for("x -> exp -> mul(x)", R"(x -> exp -> cast("bf16") -> mul(x))", "x=bf16:999"));
  CHECK_FALSE(passes_for("x -> instance_norm", "x -> instance_norm -> add(1e-30)", "x=f32:2x99@7.7,0"));
}

TEST_CASE("a stray or missing store fails", "[harness]") {
  const Trial trial(Case::parse("x -> relu | x=f32:3x4 out=f32:3x4/5x1"));
  const auto failure_after = [&](auto damage) {
    emu::Bindings after = perfect(trial);
    damage(after);
    return trial.judge({}, after).failure;
  };
  CHECK_THAT(failure_after([](auto& after) { after.outputs[0].bytes[16] = 0; }), ContainsSubstring("between"));
  CHECK_THAT(failure_after([](auto& after) { after.inputs[0].bytes[0] ^= 1; }), ContainsSubstring("x was written"));
  CHECK_THAT(failure_after([](auto& after) { after.outputs[0].bytes.replace(20, 4, 4, '\xFF'); }),
             ContainsSubstring("out[1, 0] is"));
}

}  // namespace
}  // namespace fusechain::test
