#include "kernels/back_ends.hpp"

#include <fmt/core.h>

namespace fusechain::test {

plan::Options plan_options(const Case& test, const Target& target) {
  return {.target = target, .matmul = test.matmul, .aligned = !test.misaligned, .schedule = test.schedule};
}

Verdict attempt(const Case& test, const plan::Plan& plan, const std::function<Verdict()>& run) {
  constexpr std::size_t kShownCharacters = 3000;
  Verdict verdict;
  try {
    verdict = run();
  } catch (const std::exception& error) {
    verdict.failure = fmt::format("{:.{}}\n", error.what(), kShownCharacters);
  }
  std::string launches;
  for (const plan::Step& step : plan.steps) {
    const auto* launch = std::get_if<plan::Launch>(&step);
    if (launch == nullptr) continue;
    const LaunchInfo& info = verdict.launches.emplace_back(launch->info);
    launches += fmt::format("launch {}: {}, {}; {} blocks of {} threads, clusters of {}\n", verdict.launches.size(),
                            info.family, info.schedule, info.blocks, info.threads, info.cluster_size);
  }
  if (!verdict.failure.empty()) {
    fmt::print(stderr, "\nFAILED FUSECHAIN_CASE='{}'\n{}{}", to_string(test), launches, verdict.failure);
  }
  return verdict;
}

}  // namespace fusechain::test
