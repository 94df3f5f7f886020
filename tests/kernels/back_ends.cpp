#include "kernels/back_ends.hpp"

#include <fmt/core.h>

namespace fusechain::test {

api::PlanTable::Match plan_case(const Case& test, const Target& target) {
  api::PlanTable table(std::make_shared<api::Services>(test.runtime_options(target)), test.parse_chain());
  const std::vector<NamedSpec> specs = test.specs();
  std::vector<const TensorSpec*> by_slot(table.signature()->size());
  return table.get(table.signature()->arrange_specs(specs, by_slot), target);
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
  for (const plan::Launch* launch : plan.launches()) {
    verdict.varies |= std::holds_alternative<plan::VariableArgument>(launch->arguments.back());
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
