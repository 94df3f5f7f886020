// Schedules keep to their target, and to the words that the user asks for.
#include <set>

#include <fusechain/error.hpp>

#include "jit/nvrtc_library.hpp"
#include "plan/planned.hpp"
#include "support/catch.hpp"

namespace fusechain::test {
namespace {

TEST_CASE("a group waits in a scope that suits its size") {
  const std::string arch = GENERATE("sm_80", "sm_90");
  const auto waits_in = [&](const std::string& shape, const std::set<std::string>& scopes) {
    return scopes.contains(launches("x -> instance_norm | x=f32:" + shape, on(arch)).at(0).residency.at(0));
  };
  CAPTURE(arch);
  CHECK(waits_in("1000000x4", {"thread", "warp"}));
  CHECK(waits_in("100000x128", {"warp"}));
  CHECK(waits_in("10000x8192", {"block"}));
  CHECK(waits_in("1x100000000", {"grid", "split"}));
}

TEST_CASE("without co-residency there is no cluster and no cooperative launch") {
  plan::Options options = on("sm_90", MatmulMode::tf32, GENERATE("", "cluster", "grid"));
  options.co_resident = false;
  for (const std::string& line : varied_chains()) {
    for (const LaunchInfo& launch : launches(line, options)) {
      CAPTURE(line, launch.schedule);
      CHECK(launch.cluster_size == 1);
      CHECK_FALSE(launch.cooperative);
    }
  }
}

TEST_CASE("launches keep to the limits of their target") {
  const plan::Options options = on(GENERATE("sm_80", "sm_86", "sm_90", "sm_120"));
  for (const std::string& line : varied_chains()) {
    for (const LaunchInfo& launch : launches(line, options)) {
      CAPTURE(options.target.arch, line, launch.schedule);
      CHECK(launch.threads <= options.target.max_threads_per_block);
      CHECK(launch.shared_bytes <= options.target.shared_bytes_per_block);
      CHECK(launch.cluster_size <= options.target.max_cluster_size);
      CHECK(launch.blocks % launch.cluster_size == 0);
      CHECK((options.target.arch == 90 || launch.family != "contract" || launch.schedule.starts_with("portable")));
    }
  }
}

TEST_CASE("a schedule is forced by its words, or by its whole name") {
  const std::string rows = "x -> instance_norm | x=f32:16x65536";
  for (const char* word : {"block", "cluster", "grid", "split"}) {
    CHECK(launches(rows, on("sm_90", MatmulMode::split, word)).at(0).residency == Words{word});
  }
  const std::string product = "x -> linear(w) | x=bf16:512x512 w=bf16:512x512";
  for (const std::string& line : {rows, product}) {
    const LaunchInfo best = launches(line).at(0);
    REQUIRE(best.alternatives.size() > 1);
    CHECK(best.alternatives.front() == best.schedule);
    CHECK(launches(line, on("sm_90", MatmulMode::split, best.alternatives.back())).at(0).schedule ==
          best.alternatives.back());
    CHECK(launches(line, on("sm_90", MatmulMode::split, "threads=7")).at(0).schedule == best.schedule);
    CHECK_THROWS_AS(launches(line, on("sm_90", MatmulMode::split, "clutser")), InputError);
  }
}

TEST_CASE("every architecture that NVRTC knows from sm_80 up is a target", "[nvrtc]") {
  for (const int arch : jit::nvrtc().archs) {
    if (arch >= 80) CHECK(Target::named(fmt::format("sm_{}", arch)).arch == arch);
  }
  CHECK(Target::named("sm_100a") == Target::named("sm_100"));
  CHECK_THROWS_WITH(Target::named("sm_75"), ContainsSubstring("expected one of sm_80"));
}

}  // namespace
}  // namespace fusechain::test
