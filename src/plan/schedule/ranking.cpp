#include "plan/schedule/ranking.hpp"

#include <algorithm>
#include <set>

#include <fmt/core.h>

#include "ir/spec.hpp"
#include "plan/schedule/attention/attention.hpp"
#include "plan/schedule/product/patch/search.hpp"
#include "plan/schedule/stream/stream.hpp"
#include "process/interrupt.hpp"

namespace fusechain::plan {
namespace {

Candidates product_candidates(const Kernel& kernel, const Options& options) {
  ProductSearch search(kernel, options);
  const bool has_wgmma = search.check_wgmma();
  // Only the Hopper loop takes 8-bit floats or siblings, or computes an operand, which is then its first.
  if (const auto& prologue = kernel.product->prologue;
      prologue || kernel.product->element_bytes() == 1 || !kernel.product->siblings.empty()) {
    for (const bool swapped : {false, true}) {
      if (has_wgmma && (!prologue || swapped == (prologue->operand == 1))) search_hopper(search, swapped, true);
    }
    return std::move(static_cast<Candidates&>(search));
  }
  const std::optional<PatchSearch> patches = has_wgmma ? PatchSearch::of(search) : std::nullopt;
  if (patches) {
    search_patch(*patches);
    search_planar(*patches);
  }
  // No launch may copy an image that a loop can read in place.
  const bool reads_image = patches && patches->is_image && !search.found.empty();
  for (const bool swapped : {false, true}) {
    search_portable(search, swapped);
    if (has_wgmma) search_hopper(search, swapped, !reads_image);
  }
  for (const Key loop : {Key::hopper, Key::patch, Key::planar, Key::portable})
    search.refuse(loop, "none of its tiles fits in a block beside the stages");
  return std::move(static_cast<Candidates&>(search));
}

/// A stream's time follows its size, so the order at capacity stands. Only the level must suit that of products.
Candidates scaled_stream_candidates(const Kernel& kernel, const Options& options) {
  Candidates candidates = stream_candidates(kernel, options);
  const std::vector<Kernel> samples = samples_of(kernel);
  if (samples.empty()) return candidates;
  const auto points = [](const Kernel& each) {
    return static_cast<double>(ir::element_count(each.axes).at_capacity());
  };
  const double share = geometric_mean(samples, points) / points(kernel);
  for (Schedule& schedule : candidates.found) schedule.microseconds *= share;
  return candidates;
}

/// The runner-up, the best of each kind, and the kinds that have no candidate. The candidates are in order.
std::vector<std::string> find_passed_over(const std::vector<const Schedule*>& ranked, const Candidates& candidates,
                                          std::string_view otherwise) {
  std::vector<std::string> lines;
  std::set<std::pair<Key, bool>> kinds;
  for (std::size_t place = 0; place < ranked.size(); ++place) {
    const Schedule& schedule = *ranked[place];
    const bool leads_kind = kinds.emplace(schedule.name[0].key, schedule.is_sliding()).second;
    if (place == 0 || (place > 1 && !leads_kind)) continue;
    lines.push_back(fmt::format("{}: {}", to_string(schedule.name),
                                comparison(schedule.microseconds, ranked[0]->microseconds, otherwise)));
  }
  const auto any_has = [&](Key word) {
    return std::ranges::any_of(ranked, [&](const Schedule* schedule) { return has(schedule->name, word); });
  };
  for (const auto& [word, reason] : candidates.refusals) {
    if (!any_has(word)) lines.push_back(fmt::format("{}: {}", to_string(word), reason));
  }
  if (!candidates.cause_of_copy.empty() && any_has(Key::hopper))
    lines.push_back("hopper without a repacked copy: " + candidates.cause_of_copy);
  return lines;
}

}  // namespace

SumOrder sum_order(const Schedule& schedule) {
  const ProductSchedule& product = *schedule.product();
  return {product.loop_word(), product.patch() != nullptr ? product.patch()->cells : 0, product.parts, product.swapped};
}

std::string comparison(double microseconds, double winner, std::string_view otherwise) {
  const std::string estimates = fmt::format("estimated at {:.1f} us against {:.1f} us", microseconds, winner);
  return microseconds < winner ? fmt::format("{}, but {}", estimates, otherwise) : estimates;
}

Ranking Ranker::rank(const Kernel& kernel, const std::optional<SumOrder>& order) {
  process::check_interrupt();
  const auto [entry, is_new] = rankings_.try_emplace({structure_of(kernel), order});
  if (is_new) entry->second = rank_anew(entry->first.first, order);
  Ranking ranking = entry->second;
  if (ProductSchedule* product = ranking.best ? ranking.best->product() : nullptr) {
    (product->swapped ? product->b : product->a).access.array = kernel.product->a.array;
    (product->swapped ? product->a : product->b).access.array = kernel.product->b.array;
  }
  return ranking;
}

Ranking Ranker::rank_anew(const Kernel& kernel, const std::optional<SumOrder>& order) const {
  const Candidates candidates = kernel.attention ? attention_candidates(kernel, options)
                                : kernel.product ? product_candidates(kernel, options)
                                                 : scaled_stream_candidates(kernel, options);
  std::vector<const Schedule*> ranked;
  for (const Schedule& schedule : candidates.found) ranked.push_back(&schedule);
  std::ranges::stable_sort(ranked, {}, [&](const Schedule* schedule) {
    return std::tuple(order && sum_order(*schedule) != order, match(schedule->name, wishes.names),
                      schedule->microseconds);
  });
  Ranking ranking;
  if (!ranked.empty()) ranking.best = *ranked[0];
  std::vector<std::string> names;
  for (const Schedule* schedule : ranked) names.push_back(to_string(schedule->name));
  ranking.names = std::make_shared<const std::vector<std::string>>(std::move(names));
  ranking.passed_over =
      find_passed_over(ranked, candidates, order ? "a repeat must sum as its original does" : reason_for_wishes);
  return ranking;
}

}  // namespace fusechain::plan
