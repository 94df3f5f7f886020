#include <algorithm>
#include <array>
#include <clocale>
#include <filesystem>
#include <fstream>
#include <type_traits>

#include <fusechain/error.hpp>

#include "helpers.hpp"
#include "jit/compile.hpp"
#include "support/catch.hpp"
#include "support/environment.hpp"

#if __has_include(<nvrtc.h>)
#include <nvrtc.h>

template <class... Parameters>
auto returning_int(nvrtcResult (*)(Parameters...)) -> int (*)(Parameters...);

static_assert(sizeof(nvrtcResult) == sizeof(int) && NVRTC_SUCCESS == 0);
#define CHECK_NVRTC_SIGNATURE(member, symbol, parameters) \
  static_assert(std::is_same_v<decltype(returning_int(symbol)), decltype(fusechain::jit::Nvrtc::member)>);
FUSECHAIN_NVRTC_FUNCTIONS(CHECK_NVRTC_SIGNATURE)
#endif

namespace fusechain::jit {

using test::store_kernel;

TEST_CASE("a kernel compiles to PTX, a cubin and the report of ptxas") {
  const auto [arch, target] = GENERATE(std::pair{80, ".target sm_80\n"}, std::pair{90, ".target sm_90a\n"});
  const CompiledKernel kernel = compile(nvrtc(), store_kernel(1), {}, arch);
  CHECK_THAT(kernel.ptx, ContainsSubstring(target) && ContainsSubstring(".entry store"));
  CHECK(kernel.ptx.find('\0') == std::string::npos);
  CHECK(kernel.cubin.starts_with("\177ELF"));
  CHECK_THAT(kernel.log, ContainsSubstring("0 bytes stack frame, 0 bytes spill stores"));
}

TEST_CASE("headers come from memory, even where the working directory has one of the same name") {
  const test::TemporaryFolder folder;
  std::filesystem::create_directory(folder.path() / "lib");
  std::ofstream(folder.path() / "lib/value.cuh") << "#error read from disk\n";
  CHECK(test::succeeds(test::start_child([&] {
    std::filesystem::current_path(folder.path());
    // The function needs C++20, and has no __device__.
    const std::array headers = {codegen::Header{"lib/value.cuh", "auto twice(auto x) { return x + x; }"}};
    const codegen::Source source{
        "k", "#include \"lib/value.cuh\"\nextern \"C\" __global__ void k(int* p) { *p = twice(617); }"};
    return compile(nvrtc(), source, headers, 80).ptx.find("1234") != std::string::npos;
  })));
}

TEST_CASE("arithmetic is not fast-math") {
  const codegen::Source source{"k", R"(extern "C" __global__ void k(float* p) { p[0] = sqrtf(p[1]) / p[2]; })"};
  CHECK_THAT(compile(nvrtc(), source, {}, 80).ptx, ContainsSubstring("sqrt.rn.f32") && ContainsSubstring("div.rn.f32"));
}

TEST_CASE("a compile error carries the log and the source") {
  const codegen::Source source{"k", R"(extern "C" __global__ void k() { no_such_function(); })"};
  try {
    compile(nvrtc(), source, {}, 90);
    FAIL("it compiled");
  } catch (const CompileError& error) {
    CHECK_THAT(error.what(), ContainsSubstring("no_such_function"));
    CHECK_THAT(error.log(), ContainsSubstring("no_such_function"));
    CHECK(error.source() == source.text);
  }
}

TEST_CASE("a GPU newer than NVRTC is an error that names both") {
  CHECK_THROWS_WITH(compile(nvrtc(), store_kernel(1), {}, 990),
                    ContainsSubstring("NVRTC " + to_string(nvrtc().version)) && ContainsSubstring("sm_990"));
}

TEST_CASE("options follow the version of NVRTC") {
  const auto has = [](NvrtcVersion version, const char* option) {
    const std::vector<std::string> options = compile_options(version, 90);
    return std::count(options.begin(), options.end(), option) == 1;
  };
  CHECK_FALSE(has({12, 3}, "--minimal"));
  CHECK(has({12, 4}, "--minimal"));
  CHECK_FALSE(has({12, 8}, "--no-cache"));
  CHECK(has({12, 9}, "--no-cache"));
  CHECK(has({13, 0}, "--no-cache"));
}

TEST_CASE("a missing NVRTC is an error that lists what was tried") {
  CHECK_THROWS_WITH(open_nvrtc({"/nowhere/libnvrtc.so.13", "libm.so.6"}),
                    ContainsSubstring("NVRTC 12.0 or newer") && ContainsSubstring("/nowhere/libnvrtc.so.13") &&
                        ContainsSubstring("libm.so.6: it has no nvrtcVersion"));
}

TEST_CASE("NVRTC is sought where the user says first") {
  const test::ScopedVariable home("CUDA_HOME", "/toolkit");
  const test::ScopedVariable unchosen("FUSECHAIN_NVRTC", nullptr);
  CHECK(nvrtc_candidates().front() == "/toolkit/lib64/libnvrtc.so.13");
  CHECK(test::succeeds(test::start_child([] {
    add_nvrtc_folder("/wheel");
    return nvrtc_candidates().front() == "/wheel/libnvrtc.so.13";
  })));
  const test::ScopedVariable chosen("FUSECHAIN_NVRTC", "/one/libnvrtc.so");
  CHECK(nvrtc_candidates() == std::vector<std::string>{"/one/libnvrtc.so"});
}

TEST_CASE("compiling leaves the locale alone and is not affected by it") {
  const std::string plain = compile(nvrtc(), store_kernel(1), {}, 80).ptx;
  const std::string original = std::setlocale(LC_ALL, nullptr);
  // The first has a decimal comma, but is seldom installed.
  for (const char* name : {"de_DE.UTF-8", "C.UTF-8"}) {
    if (std::setlocale(LC_ALL, name) == nullptr) continue;
    const std::string before = std::setlocale(LC_ALL, nullptr);
    CHECK(compile(nvrtc(), store_kernel(1), {}, 80).ptx == plain);
    CHECK(std::setlocale(LC_ALL, nullptr) == before);
  }
  std::setlocale(LC_ALL, original.c_str());
}

}  // namespace fusechain::jit
