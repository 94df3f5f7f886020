// Which buffers share memory.
#include <map>

#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

using Pairs = std::vector<std::pair<int, int>>;

/// The first and last step that name each buffer.
std::map<plan::BufferId, std::pair<int, int>> steps_naming_buffers(const plan::Plan& planned) {
  std::map<plan::BufferId, std::pair<int, int>> steps;
  for (int step = 0; step < std::ssize(planned.steps); ++step) {
    const auto note = [&](plan::BufferId buffer) { steps.try_emplace(buffer, step, step).first->second.second = step; };
    if (const auto* zero = std::get_if<plan::Zero>(&planned.steps[step])) {
      note(zero->buffer);
      continue;
    }
    for (const plan::Argument& argument : std::get<plan::Launch>(planned.steps[step]).arguments) {
      if (const auto* pointer = std::get_if<plan::PointerArgument>(&argument)) note(pointer->buffer);
      if (const auto* map = std::get_if<plan::TensorMapArgument>(&argument)) note(map->buffer);
    }
  }
  return steps;
}

TEST_CASE("workspace buffers are aligned, and those alive together never overlap") {
  const plan::Options options = on(GENERATE("sm_80", "sm_90"), MatmulMode::split, GENERATE("", "grid", "split"));
  int pairs = 0;
  for (const std::string& line : varied_chains()) {
    CAPTURE(options.target.arch, options.schedule, line);
    const plan::Plan planned = plan_of(line, options);
    auto lives = steps_naming_buffers(planned);
    std::erase_if(lives, [&](auto life) { return planned.buffers[life.first].kind != plan::Buffer::Kind::workspace; });
    for (const auto& [id, life] : lives) {
      const plan::Buffer& a = planned.buffers[id];
      CHECK(a.offset % plan::kWorkspaceAlignment == 0);
      CHECK(a.offset + a.bytes <= planned.workspace_bytes);
      for (const auto& [other, other_life] : lives) {
        if (other <= id || life.second < other_life.first || other_life.second < life.first) continue;
        const plan::Buffer& b = planned.buffers[other];
        CHECK((a.offset + a.bytes <= b.offset || b.offset + b.bytes <= a.offset));
        ++pairs;
      }
    }
  }
  CHECK(pairs > 0);
}

TEST_CASE("the workspace does not grow with the number of layers") {
  std::string chain = "x";
  for (int layer = 0; layer < 12; ++layer) chain += " -> linear(w) -> relu";
  constexpr std::size_t kLayerBytes = 8 * kMiB;
  CHECK(plan_of(chain + " | x=bf16:4096x1024 w=bf16:1024x1024").workspace_bytes <= 2 * kLayerBytes);
}

TEST_CASE("an output may replace an input only where no other thread still reads it") {
  const auto in_place = [](const std::string& line) {
    const plan::InPlace rules = plan_of(line).in_place;
    Pairs pairs;
    for (int output = 0; output < std::ssize(rules.first_writes); ++output) {
      for (int input = 0; input < std::ssize(rules.last_reads); ++input) {
        if (rules.allows(output, input)) pairs.emplace_back(output, input);
      }
    }
    return pairs;
  };
  CHECK(in_place("x -> mul(y) -> relu | x=f32:64x64 y=f32:64x64") == Pairs{{0, 0}, {0, 1}});
  CHECK(in_place("x -> add(y) | x=f32:64x64 y=f32:64") == Pairs{{0, 0}});
  CHECK(in_place(kInstanceNorm) == Pairs{{0, 0}});
  CHECK(in_place(kBatchNorm) == Pairs{{0, 0}});
  CHECK(in_place("x -> linear(w) -> add(r) | x=bf16:256x256 w=bf16:256x256 r=bf16:256x256") == Pairs{{0, 2}});
  CHECK(in_place("x -> add(x -> transpose(0, 1)) | x=f32:512x512").empty());
  CHECK(in_place("x -> sub(x -> narrow(0, 0, 1)) | x=f32:512x512").empty());
  CHECK(in_place("a = x -> exp; b = y -> sin; return a, b | x=f32:64 y=f32:64") == Pairs{{0, 0}, {1, 0}, {1, 1}});
  CHECK(in_place("x -> cast('f16') | x=f32:512x512").empty());
}

}  // namespace
}  // namespace fusechain::test
