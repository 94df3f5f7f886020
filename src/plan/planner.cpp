#include "plan/planner.hpp"

#include <algorithm>
#include <utility>

#include "plan/assemble/assemble.hpp"
#include "plan/contest.hpp"

namespace fusechain::plan {
namespace {

/// None if a repeated product cannot sum as its original does.
std::optional<Plan> plan_as_chosen(const ir::Graph& graph, const Regions& regions, std::vector<Choice> choices,
                                   Ranker& ranker) {
  std::map<ir::NodeId, Form> forms;
  for (int region = 0; region < regions.count(); ++region) {
    if (choices[region].form) forms.emplace(regions.product_of(region).value(), *choices[region].form);
  }
  const std::optional<ir::Rewritten> rewritten =
      forms.empty() ? std::nullopt : std::optional(rewrite_products(graph, forms));
  const ir::Graph& chosen = rewritten ? rewritten->graph : graph;
  const auto choice_at = [&](ir::NodeId node) -> Choice& {
    return choices[regions.region_of(rewritten ? rewritten->sources[node] : node)];
  };

  std::optional<Partition> kernels =
      partition(chosen, ranker, [&](ir::NodeId root) { return choice_at(root).statistics; });
  if (!kernels) return std::nullopt;
  // The first launch of a region tells how else it might have been computed.
  for (Part& part : kernels->parts) {
    if (part.root)
      std::ranges::move(std::exchange(choice_at(*part.root).passed_over, {}),
                        std::back_inserter(part.ranking.passed_over));
  }
  return assemble(chosen, std::move(*kernels), ranker);
}

}  // namespace

Plan make_plan(const ir::Graph& written, const Options& options) {
  const std::optional<ir::Graph> by_phase = separate_phases(written);
  const ir::Graph& graph = by_phase ? *by_phase : written;

  Ranker ranker(options);
  Judge judge(ranker);
  const Regions regions(graph);
  std::vector<Choice> choices;
  for (int region = 0; region < regions.count(); ++region) choices.push_back(judge.choose(regions, region));

  if (std::optional<Plan> plan = plan_as_chosen(graph, regions, choices, ranker)) return std::move(*plan);
  // A region's neighbours may lay its operands out otherwise than its trial did.
  for (Choice& choice : choices) {
    if (choice.form && std::holds_alternative<Recomputed>(*choice.form)) choice = {};
  }
  return plan_as_chosen(graph, regions, choices, ranker).value();
}

}  // namespace fusechain::plan
