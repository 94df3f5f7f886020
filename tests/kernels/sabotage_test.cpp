// The kernel tests must fail a kernel that is slightly wrong. Each fault here is put into real generated source.
#include <regex>

#include "kernels/back_ends.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

struct Sabotage {
  const char* fault;
  const char* line;
  const char* pattern;
  const char* replacement;
};

const std::vector<Sabotage> kSabotages = {
    {"the last step of K is dropped", "x -> linear(w) | x=bf16:72x1032 w=bf16:24x1032 --schedule=hopper",
     R"(depth\(\) \{ return \d+)", "$& - 64"},
    {"the last step of K is dropped before a norm",
     "x -> linear(w) -> instance_norm | x=f32:72x1028 w=f32:24x1028 --matmul=tf32 --schedule=portable,as-written",
     "return 1028;", "return 1024;"},
    {"one cross term is lost", "x -> linear(w) | x=f32:72x2048@0,1 w=f32:24x2048@0,1 --schedule=hopper",
     R"(split_cross\((x\d+)\))", "split_cross(split_high($1))"},
    {"a split product runs in tf32", "x -> linear(w) | x=f32:72x2048 w=f32:24x2048 --schedule=portable",
     "Arithmetic::split", "Arithmetic::tensor"},
    {"tf32 weights are rounded to bf16", "x -> linear(w -> mul(2)) | x=f32:72x2048 w=f32:24x2048 --matmul=tf32",
     R"(return (x\d+ \* 2.0f);)", "return round_to<BFloat16>($1);"},
    {"a mask hides the last row of an image",
     "x -> conv2d(w, padding=1) | x=bf16:1x16x12x20 w=bf16:16x16x3x3 --schedule=patch", R"((is_below\(p\[1\].*), 12\))",
     "$1, 11)"},
    {"a division is approximate", "x -> div(x) | x=f32:999", " divide", " fast_divide"},
};

TEST_CASE("a deliberate fault fails its case", "[harness]") {
  for (const Sabotage& sabotage : kSabotages) {
    INFO(sabotage.fault);
    const Case test = Case::parse(sabotage.line);
    CHECK(run_tampered(test, nullptr).failure.empty());
    const Verdict verdict = run_tampered(test, [&](std::string& source) {
      source = std::regex_replace(source, std::regex(sabotage.pattern), sabotage.replacement);
    });
    CHECK_THAT(verdict.failure, ContainsSubstring("are wrong"));
  }
}

}  // namespace
}  // namespace fusechain::test
