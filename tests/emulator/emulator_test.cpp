// Small kernels, written by hand, show that the emulator computes what a GPU would and reports what it promises to.
#include <fmt/core.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "emulator/job.hpp"
#include "emulator/runner.hpp"
#include "support/catch.hpp"

namespace {

namespace plan = fusechain::plan;

// The input `in` is 64 x 64 floats, and `halves` the same in bf16. Both also come as maps with boxes of 64 lines.
constexpr int kSide = 64;
float input(int row, int column) { return static_cast<float>((row * 7 + column * 3 + row * column) % 13 - 6); }

struct Sample {
  const char* name;
  fusechain::LaunchInfo geometry;
  const char* body;
};

fusechain::LaunchInfo grid(int blocks, int threads, int shared_bytes, int cluster_size = 1, bool cooperative = false) {
  fusechain::LaunchInfo info;
  info.blocks = blocks;
  info.threads = threads;
  info.shared_bytes = shared_bytes;
  info.cluster_size = cluster_size;
  info.cooperative = cooperative;
  return info;
}

emu::Program make_program(const Sample& sample) {
  using Kind = plan::Buffer::Kind;
  const plan::Launch launch{sample.geometry,
                            {plan::PointerArgument{0}, plan::PointerArgument{2}, plan::PointerArgument{3},
                             plan::TensorMapArgument{0, 0, true, {kSide, kSide, 1}, {256, 16384}, {32, 64, 1}},
                             plan::TensorMapArgument{1, 0, false, {kSide, kSide, 1}, {128, 8192}, {64, 64, 1}}},
                            nullptr};
  const std::string text = fmt::format(R"(#include "fusechain/primitives/cluster.cuh"
#include "fusechain/primitives/tma.cuh"
#include "fusechain/primitives/wgmma.cuh"
namespace {{
using namespace fc;
}}
FC_KERNEL({}, 1) sample(const float* in, float* out, u32* zeros, FC_GRID_CONSTANT fc::TensorMap floats,
                        FC_GRID_CONSTANT fc::TensorMap halves) {{
  const int t = thread_index(), b = block_index(), lane = t % 32;
  char* bytes = shared_memory();
  float* shared = reinterpret_cast<float*>(bytes);
  {}
}})",
                                       launch.info.threads, sample.body);
  emu::Program program;
  program.plan.buffers = {
      {Kind::input, 0}, {Kind::input, 1, 0, 0, fusechain::bf16}, {Kind::output, 0}, {Kind::workspace, 0, 0, 64}};
  program.plan.workspace_bytes = 64;
  program.plan.steps = {plan::Zero{3}, launch};
  program.units.emplace_back(fusechain::codegen::Source{"sample", text}, launch.arguments);
  return program;
}

std::vector<float> run(const emu::Program& program, std::size_t outputs, std::uint64_t seed = 0) {
  emu::Bindings bindings{{{}, {}}, {{std::string(outputs * sizeof(float), char(emu::kGarbageByte))}}};
  for (int i = 0; i < kSide * kSide; ++i) {
    const float value = input(i / kSide, i % kSide);
    bindings.inputs[0].bytes.append(reinterpret_cast<const char*>(&value), 4);
    bindings.inputs[1].bytes.append(reinterpret_cast<const char*>(&value) + 2, 2);
  }
  emu::run(program, bindings, seed);
  std::vector<float> result(outputs);
  std::memcpy(result.data(), bindings.outputs[0].bytes.data(), outputs * sizeof(float));
  return result;
}

template <class Row>
std::vector<emu::Program> compile(const std::vector<Row>& table) {
  std::vector<emu::Program> programs;
  std::vector<emu::Unit> units;
  for (const Row& row : table) units.push_back(programs.emplace_back(make_program(row.sample)).units[0]);
  for (const auto& [symbol, complaint] : emu::compile(units)) FAIL(complaint);
  return programs;
}

float sum_over(int count, const std::function<float(int)>& term) {
  float sum = 0;
  for (int k = 0; k < count; ++k) sum += term(k);
  return sum;
}

struct Computation {
  Sample sample;
  int outputs;
  std::function<float(int)> expected;
};

struct Mistake {
  Sample sample;
  const char* report;
};

}  // namespace

TEST_CASE("the emulator computes what a GPU would") {
  const std::vector<Computation> table = {
      {{"shuffles and a partial barrier", grid(1, 96, 8), R"(
        if (t >= 64) return;
        float sum = in[t];
        for (int mask = 1; mask < 32; mask *= 2) sum += shuffle_xor(sum, mask);
        if (lane == 0) shared[t / 32] = sum;
        sync_threads<64, 3>();
        out[t] = shared[0] + shared[1];)"},
       64,
       [](int) { return sum_over(64, [](int k) { return input(0, k); }); }},
      {{"copies land in order of their groups", grid(1, 32, 256), R"(
        copy_async<4>(shared + t, in + t, t % 2);
        commit_copies();
        copy_async<4>(shared + 32 + t, in + t, true);
        commit_copies();
        wait_copies<1>();
        out[t] = shared[32 + t] != shared[32 + t] ? shared[t] : 99;)"},
       32,
       [](int i) { return i % 2 != 0 ? input(0, i) : 0; }},
      {{"peer stores", grid(8, 32, 16, 4), R"(
        cluster_arrive_relaxed();
        cluster_wait();
        if (t < 4) store_to_peer(shared + b % 4, t, b);
        cluster_arrive();
        cluster_wait();
        if (t == 0) out[b] = shared[0] + shared[1] + shared[2] + shared[3];)"},
       8,
       [](int i) { return i < 4 ? 6.0F : 22.0F; }},
      {{"an exchange across the grid", grid(4, 32, 0, 1, true), R"(
        const u32 mine = b + 1;
        if (t == 0) post_words(zeros + 4 * b, {mine, mine, mine, mine});
        if (t >= 4) return;
        Words<16> w;
        do w = poll_words(zeros + 4 * t); while (!(w.word[0] && w.word[1] && w.word[2] && w.word[3]));
        out[4 * b + t] = poll_words(zeros + 4 * t).word[3];)"},
       16,
       [](int i) { return static_cast<float>(i % 4 + 1); }},
      {{"ldmatrix and mma.sync in tf32", grid(1, 32, 16384), R"(
        for (int i = t; i < 4096; i += 32) shared[i] = in[i];
        sync_warp();
        u32 a[4], w[4];
        load_matrices<false>(a, shared + lane % 16 * 64 + lane / 16 * 4);
        load_matrices<false>(w, shared + (16 + lane % 8) * 64 + lane / 8 * 4);
        float d[4] = {};
        warp_mma<Operands::tf32>(d, a, w[0], w[1]);
        for (int i = 0; i < 4; ++i) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = d[i];)"},
       128,
       [](int i) { return sum_over(8, [&](int k) { return input(i / 8, k) * input(16 + i % 8, k); }); }},
      {{"transposing ldmatrix and mma.sync in f16", grid(1, 32, 8192), R"(
        for (int i = t; i < 2048; i += 32) store_words<4>(shared + i, {pack_f16(in[2 * i], in[2 * i + 1])});
        sync_warp();
        u32 a[4], w[4];
        load_matrices<false>(a, bytes + lane % 16 * 128 + lane / 16 * 16);
        load_matrices<true>(w, bytes + lane * 128);
        float d[4] = {};
        warp_mma<Operands::f16>(d, a, w[0], w[1]);
        for (int i = 0; i < 4; ++i) out[(lane / 4 + i / 2 * 8) * 8 + lane % 4 * 2 + i % 2] = d[i];)"},
       128,
       [](int i) { return sum_over(16, [&](int k) { return input(i / 8, k) * input(k, i % 8); }); }},
      {{"a multicast box is swizzled, and zero outside", grid(2, 32, 8200, 2), R"(
        Barrier& full = *reinterpret_cast<Barrier*>(bytes + 8192);
        if (t == 0) full.init(1);
        cluster_arrive();
        cluster_wait();
        if (t == 0) full.arrive_expecting(8192);
        if (t == 0 && b == 0) multicast_box(bytes, floats, full, 48, 0, 0, 3);
        full.wait(0);
        out[32 * b + t] = shared[5 * 32 + (t / 4 ^ 5) * 4 + t % 4];)"},
       64,
       [](int i) { return i % 32 < 16 ? input(5, 48 + i % 32) : 0; }},
      {{"wgmma in bf16, K-major times MN-major", grid(1, 128, 8200), R"(
        Barrier& full = *reinterpret_cast<Barrier*>(bytes + 8192);
        if (t == 0) full.init(1), full.arrive_expecting(8192), load_box(bytes, halves, full, 0, 0, 0);
        sync_threads<128>();
        full.wait(0);
        float d[32];
        const u64 tile = matrix_descriptor(bytes);
        wgmma_fence();
        for (int k = 0; k < 4; ++k) warpgroup_mma<Operands::bf16, 64, false, true>(d, tile + 2 * k, tile + 128 * k, k);
        wgmma_commit();
        wgmma_wait<0>();
        for (int i = 0; i < 32; ++i) {
          out[(t / 32 * 16 + lane / 4 + i / 2 % 2 * 8) * 64 + i / 4 * 8 + lane % 4 * 2 + i % 2] = d[i];
        })"},
       4096,
       [](int i) { return sum_over(64, [&](int k) { return input(i / 64, k) * input(k, i % 64); }); }},
      {{"wgmma in tf32 from registers, seen only after the wait", grid(1, 128, 8200), R"(
        Barrier& full = *reinterpret_cast<Barrier*>(bytes + 8192);
        if (t == 0) full.init(1), full.arrive_expecting(8192), load_box(bytes, floats, full, 0, 0, 0);
        sync_threads<128>();
        full.wait(0);
        const int row = t / 32 * 16 + lane / 4;
        const float* a = in + row * 64 + lane % 4;
        float d[8] = {};
        wgmma_fence();
        warpgroup_mma<Operands::tf32, 16>(d, to_bits(a[0]), to_bits(a[512]), to_bits(a[4]), to_bits(a[516]),
                                          matrix_descriptor(bytes), true);
        wgmma_commit();
        const float early = d[0];
        wgmma_wait<0>();
        for (int i = 0; i < 8; ++i) out[(row + i / 2 % 2 * 8) * 16 + i / 4 * 8 + lane % 4 * 2 + i % 2] = d[i] + early;)"},
       1024,
       [](int i) { return sum_over(8, [&](int k) { return input(i / 16, k) * input(i % 16, k); }); }},
  };
  const auto programs = compile(table);
  for (std::size_t row = 0; row < table.size(); ++row) {
    std::vector<float> expected;
    for (int i = 0; i < table[row].outputs; ++i) expected.push_back(table[row].expected(i));
    for (const std::uint64_t seed : {1, 2, 3}) {
      INFO(table[row].sample.name << ", seed " << seed);
      CHECK(run(programs[row], expected.size(), seed) == expected);
    }
  }
}

TEST_CASE("the emulator reports a kernel's mistakes") {
  const std::vector<Mistake> table = {
      {{"a store past the end", grid(1, 32, 0), "out[t + 1] = 0;"}, "heap-buffer-overflow"},
      {{"a vector load past the end", grid(1, 32, 0), "load_words<16>(in + 4096);"}, "out-of-bounds load of 16"},
      {{"shared memory overrun", grid(1, 32, 124), "shared[t] = 0;"}, "heap-buffer-overflow"},
      {{"a register array overrun", grid(1, 32, 0), "float r[4] = {}; out[t] = r[t];"}, "out of bounds"},
      {{"a misaligned vector", grid(1, 32, 0), "load_words<16>(in + t);"}, "misaligned load of 16"},
      {{"an index that overflows", grid(1, 32, 0), "out[t] = t * 2000000000;"}, "signed integer overflow"},
      {{"a skipped barrier", grid(1, 64, 0), "if (t < 32) sync_threads<64, 2>();"}, "0 to 31: wait for barrier 2"},
      {{"a divergent shuffle", grid(1, 32, 0), "if (t < 7) shuffle_xor(0, 1);"}, "0 to 6: wait for shuffle_xor"},
      {{"an unsafe spin", grid(2, 32, 0), "poll_words(zeros);"}, "not cooperative"},
      {{"an endless spin", grid(2, 32, 0, 1, true), "while (!poll_words(zeros).word[0]) {}"}, "wait for post_words"},
      {{"an early peer store", grid(2, 32, 4, 2), "store_to_peer(shared, 1 - b, 0);"}, "has not started"},
      {{"a late peer store", grid(64, 32, 4, 2), "cluster_arrive(); cluster_wait(); store_to_peer(shared, 0, 0);"},
       "has ended"},
      {{"too many bytes expected", grid(1, 1, 8200), R"(
        Barrier& full = *reinterpret_cast<Barrier*>(bytes + 8192);
        full.init(1), full.arrive_expecting(8200), load_box(bytes, floats, full, 0, 0, 0), full.wait(0);)"},
       "lacks 0 of 1 arrivals and 8 bytes"},
  };
  const auto programs = compile(table);
  for (std::size_t row = 0; row < table.size(); ++row) {
    INFO(table[row].sample.name);
    CHECK_THROWS_WITH(run(programs[row], 32), ContainsSubstring(table[row].report));
  }
}

TEST_CASE("a missing barrier shows as garbage") {
  const auto programs = compile<Mistake>({{{"", grid(1, 64, 256), "shared[t] = 1; out[t] = shared[63 - t];"}, ""}});
  CHECK(run(programs[0], 64) != std::vector<float>(64, 1));
}

TEST_CASE("a tensor map that the driver would refuse is refused") {
  emu::Program program = make_program({"", grid(1, 32, 0), ""});
  std::get<plan::TensorMapArgument>(std::get<plan::Launch>(program.plan.steps[1]).arguments[3]).byte_strides[0] = 248;
  CHECK_THROWS_WITH(run(program, 1), ContainsSubstring("multiples of 16"));
}
