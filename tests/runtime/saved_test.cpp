// Programs through a file: what they launch, which one a call gets, and what a damaged file says.

#include <filesystem>
#include <fstream>
#include <random>
#include <sstream>

#include <fmt/core.h>

#include <fusechain/fusechain.hpp>

#include "fake_gpu.hpp"
#include "jit/sha256.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

namespace fusechain::test {
namespace {

std::string version1() { return checkout() / "tests/runtime/saved/version1.fusechain-program"; }

std::string bytes_of(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

/// Each tensor at an address of its own, `shift` elements past a whole vector.
void launch(const Program& program, int shift = 0) {
  std::vector<Argument> arguments;
  for (const Slot& slot : program.slots()) {
    const cu::Address address =
        ((arguments.size() + 1) << 40) + static_cast<cu::Address>(shift) * size_of(slot.spec.dtype());
    arguments.push_back(slot.kind == Slot::Kind::scalar ? Argument(2.0) : Argument(DevicePointer(address)));
  }
  program.launch_by_slot(arguments);
}

std::vector<std::string> work_of(FakeGpu& gpu, const Program& program, int shift = 0) {
  gpu.work.clear();
  launch(program, shift);
  std::vector<std::string> lines;
  for (const FakeGpu::Work& work : gpu.work) {
    lines.push_back(fmt::format("{} {} {} {} {} {} {}", work.kernel, work.blocks, work.threads, work.shared_bytes,
                                work.cluster_size, work.cooperative, work.bytes));
  }
  return lines;
}

struct SavedFixture {
  void write(const std::string& bytes) const { std::ofstream(path, std::ios::binary) << bytes; }

  TemporaryFolder folder;
  std::string path = (folder.path() / "saved").string();
  Chain softmax = Chain::parse("varying x(0=rows, 1=columns); x -> softmax(1)");
};

}  // namespace

TEST_CASE_METHOD(SavedFixture, "a loaded program launches what the saved one does, and so do its fallbacks") {
  FakeGpu gpu;
  const Chain chain = Chain::parse(
      "constant w; scalar s; x -> linear(w -> mul(2)) -> batch_norm(m, v, training=true) -> mul(s) -> sub(x -> mean)");
  const Program saved = Runtime().plan(
      chain, {{"x", {bf16, {4096, 512}}}, {"w", {bf16, {128, 512}}}, {"m", {f32, {128}}}, {"v", {f32, {128}}}});
  saved.save(path);
  const Runtime service({.cache_dir = (folder.path() / "cache").string(), .never_compile = true});
  const Program loaded = service.load(path).specialize(std::vector<NamedSpec>());

  CHECK(loaded.explain() == saved.explain());
  CHECK(loaded.sources() == saved.sources());
  CHECK(loaded.slots()[loaded.slot("m")].kind == Slot::Kind::updated);
  CHECK(loaded.constant_bytes() > 0);
  for (const int shift : {0, 1}) CHECK(work_of(gpu, loaded, shift) == work_of(gpu, saved, shift));
  CHECK(service.counters().misses == 0);

  const std::string again = path + ".again";
  loaded.save(again);
  CHECK(bytes_of(again) == bytes_of(path));
}

TEST_CASE_METHOD(SavedFixture, "a card with fewer SMs takes the fallback, as does one beside collectives") {
  const Program saved =
      Runtime({.target = Target::named("sm_90")}).plan(Chain::parse("x -> sub(x -> mean)"), {{"x", {f32, {1 << 22}}}});
  REQUIRE(saved.launches().at(0).cooperative);
  saved.save(path);
  const bool is_smaller = GENERATE(true, false);
  FakeGpu gpu({Target{.sm_count = is_smaller ? 40 : 132}});
  const Function function = Runtime({.cooperative = is_smaller}).load(path);
  for (int call = 0; call < 2; ++call) launch(function.specialize({{"x", {f32, {1 << 22}}}}));
  REQUIRE(gpu.work.size() > 2);
  for (const FakeGpu::Work& work : gpu.work) CHECK_FALSE(work.cooperative);
}

TEST_CASE_METHOD(SavedFixture, "a file of several targets gives each GPU its own") {
  std::vector<Program> programs;
  for (const char* arch : {"sm_80", "sm_90"})
    programs.push_back(Runtime({.target = Target::named(arch)}).plan(softmax, {{"x", {f32, {8, 64}}}}));
  Program::save(programs, path);
  for (const int arch : {80, 90}) {
    const FakeGpu gpu({Target::named(fmt::format("sm_{}", arch))});
    CHECK(Program::load(path).target().arch == arch);
  }
  const FakeGpu gpu({Target::named("sm_100")});
  CHECK_THROWS_WITH(launch(Program::load(path)), ContainsSubstring("is sm_100"));
}

TEST_CASE_METHOD(SavedFixture, "each call within the saved ranges gets the plan that compiling would give it") {
  FakeGpu gpu;
  const Function function = Runtime().jit(softmax);
  Program::save(function.plan_ranges({{"x", {f32, {4, 600}}}}, {{"rows", 3, 12}, {"columns", 520, 1000}}), path);
  const Function loaded = Runtime().load(path);
  for (const auto& [rows, columns] : {std::pair(3, 520), {12, 1000}, {7, 777}, {5, 768}}) {
    const std::vector<NamedSpec> specs = {{"x", {f32, {rows, columns}}}};
    CHECK(loaded.specialize(specs).explain() == function.specialize(specs).explain());
    CHECK(loaded.specialize(specs).sources() == function.specialize(specs).sources());
    CHECK(work_of(gpu, loaded.specialize(specs)) == work_of(gpu, function.specialize(specs)));
  }
  for (const TensorSpec& other : {TensorSpec(f32, {5, 1025}), TensorSpec(f32, {5, 512}), TensorSpec(f16, {5, 600}),
                                  TensorSpec(f32, {5, 600}, {608, 1}), TensorSpec(f32, {600})}) {
    CHECK_THROWS_WITH(loaded.specialize({{"x", other}}),
                      ContainsSubstring("has no program for x=" + to_string(other)) &&
                          ContainsSubstring("columns within 513 to 1024"));
  }
}

TEST_CASE_METHOD(SavedFixture, "a refusal names the step of the saved values") {
  const Function function = Runtime().jit(Chain::parse("varying x(1=n); x -> relu"));
  Program::save(function.plan_ranges({{"x", {bf16, {4, 8}}}}, {{"n", 8, 64, 8}}), path);
  CHECK_THROWS_WITH(Runtime().load(path).specialize({{"x", {bf16, {4, 13}}}}),
                    ContainsSubstring("n within 8 to 64 in steps of 8"));
}

TEST_CASE_METHOD(SavedFixture, "a saved plan serves other gaps between rows, as a growing cache has") {
  const Chain chain = Chain::parse("varying x(1=length); x -> sum(1)");
  const auto part = [](std::int64_t length) { return TensorSpec(f32, {4, length, 8}, {8192, 8, 1}); };
  Runtime().plan(chain, {{"x", part(100)}}).save(path);
  CHECK(Program::load(path, {{"x", part(77)}}).extents().at(0).value == 77);
}

TEST_CASE_METHOD(SavedFixture, "what cannot be saved is refused, and an older file stays") {
  write("older");
  const Runtime runtime;
  const std::vector<NamedSpec> specs = {{"x", {f32, {8, 64}}}};
  CHECK_THROWS_WITH(Program::save({}, path), ContainsSubstring("no program"));
  CHECK_THROWS_WITH(Program::save({runtime.plan(softmax, specs), runtime.plan(Chain::parse("x -> relu"), specs)}, path),
                    ContainsSubstring("one chain"));
  CHECK_THROWS_WITH(runtime.differentiate(softmax, {"x"}).plan(specs).backward.save(path), ContainsSubstring("`grad`"));
  CHECK_THROWS_WITH(runtime.plan(softmax, specs).save(path + "/within"), ContainsSubstring("cannot write"));
  CHECK(bytes_of(path) == "older");
}

// Each version of the format keeps a file here, which is never written again.
TEST_CASE("a file of version 1 loads") {
  FakeGpu gpu;
  const Program program = Program::load(version1(), {{"x", {bf16, {200, 64}}}});
  CHECK(program.spec("out") == TensorSpec(bf16, {200, 64}));
  CHECK(program.slots()[program.slot("s")].kind == Slot::Kind::scalar);
  CHECK(program.preparations().size() == 1);
  CHECK(program.matmul() == MatmulMode::fma);
  CHECK_THROWS_WITH(program.ptx(), ContainsSubstring("has no PTX"));
  CHECK(program.extents().at(0).range.most == 256);
  launch(program);
  CHECK(gpu.work.back().kernel == "fused_linear_mul");
  CHECK(gpu.maps_encoded == 2);
  CHECK(gpu.refusals.empty());
}

TEST_CASE_METHOD(SavedFixture, "a file that is cut short, altered or too new says which") {
  const std::string whole = bytes_of(version1());
  const auto check = [&](const std::string& bytes, const char* cause) {
    write(bytes);
    CHECK_THROWS_MATCHES(Program::load(path), InputError, Catch::Predicate<InputError>([&](const InputError& error) {
                           return std::string(error.what()).starts_with(fmt::format("'{}' {}", path, cause));
                         }));
  };
  for (const std::size_t size : {std::size_t{0}, std::size_t{7}, std::size_t{19}, std::size_t{50}, whole.size() - 1})
    check(whole.substr(0, size), "is cut short");
  for (const std::size_t place : {std::size_t{20}, std::size_t{50}, whole.size() / 2})
    check(std::string(whole).replace(place, 1, 1, static_cast<char>(whole[place] ^ 64)), "has been altered");
  check(whole + "\n", "has been altered");
  check(std::string(whole).replace(18, 1, 1, '2'), "is too new");
  check("x -> relu", "is no saved program");
  CHECK_THROWS_WITH(Program::load(path + ".missing"), ContainsSubstring("cannot open"));
}

TEST_CASE_METHOD(SavedFixture, "altered plans under a right checksum are refused or launched, and never crash") {
  FakeGpu gpu;
  const std::string whole = bytes_of(version1());
  const std::string contents = whole.substr(whole.find('\n', 30) + 1);
  constexpr std::size_t kPlanBytes = 1000;  // they follow the kernels
  std::mt19937 random(1);                   // NOLINT(*-msc*)
  int refused = 0;
  constexpr int kTrials = 1500;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = contents;
    bytes[bytes.size() - 1 - random() % kPlanBytes] = static_cast<char>(random() % (trial % 2 == 0 ? 16 : 256));
    write(fmt::format("fusechain program 1\n{}\n{}\n{}", bytes.size(), jit::sha256(bytes), bytes));
    try {
      const Program program = Program::load(path);
      static_cast<void>(program.explain());
      launch(program, trial % 3 == 0 ? 1 : 0);
    } catch (const Error&) {
      ++refused;
    }
  }
  CHECK(refused > kTrials / 10);
  CHECK(refused < kTrials);
}

}  // namespace fusechain::test
