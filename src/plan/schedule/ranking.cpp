#include "plan/schedule/ranking.hpp"

#include <algorithm>

#include "plan/schedule/product/search.hpp"
#include "plan/schedule/stream/stream.hpp"
#include "process/interrupt.hpp"

namespace fusechain::plan {
namespace {

std::vector<Schedule> product_candidates(const Kernel& kernel, const Options& options) {
  ProductSearch search(kernel, options);
  const bool reads_image = search.has_wgmma() && search_patches(search);
  for (const bool swapped : {false, true}) {
    search_portable(search, swapped);
    if (search.has_wgmma()) search_hopper(search, swapped, !reads_image);
  }
  return std::move(search.found);
}

}  // namespace

SumOrder sum_order(const Schedule& schedule) {
  const ProductSchedule& product = *schedule.product();
  return {product.loop_word(), product.patch() != nullptr ? product.patch()->cells : 0, product.swapped};
}

Ranking Ranker::rank(const Kernel& kernel, const std::optional<SumOrder>& order) const {
  process::check_interrupt();
  std::vector<Schedule> all = kernel.product ? product_candidates(kernel, options) : stream_candidates(kernel, options);
  std::vector<std::tuple<bool, Match, double, std::size_t>> places;
  for (std::size_t i = 0; i < all.size(); ++i) {
    places.emplace_back(order && sum_order(all[i]) != order, match(all[i].name, wanted), all[i].microseconds, i);
  }
  std::ranges::sort(places);
  if (kernel.product && !all.empty()) {
    const SumOrder first = sum_order(all[std::get<3>(places[0])]);
    std::ranges::stable_partition(places,
                                  [&](const auto& place) { return sum_order(all[std::get<3>(place)]) == first; });
  }
  Ranking ranking;
  for (const auto& place : places) ranking.names.push_back(to_string(all[std::get<3>(place)].name));
  if (!all.empty()) ranking.best = std::move(all[std::get<3>(places[0])]);
  return ranking;
}

}  // namespace fusechain::plan
