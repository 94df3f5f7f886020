#include "api/tuning/search.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <optional>
#include <utility>

#include <fusechain/error.hpp>

#include "plan/assemble/assemble.hpp"
#include "plan/planner.hpp"
#include "plan/schedule/words.hpp"

namespace fusechain::api {
namespace {

using plan::Key;

constexpr std::array kKinds = {Key::as_written, Key::split_k,  Key::streamed,      Key::recomputed, Key::channels_last,
                               Key::prologue,   Key::deferred, Key::applied_later, Key::thread,     Key::warp,
                               Key::block,      Key::cluster,  Key::grid,          Key::split,      Key::hopper,
                               Key::patch,      Key::planar,   Key::portable,      Key::direct,     Key::swapped,
                               Key::pipelined,  Key::im2col,   Key::sliding};
/// Neighbours in the cost model's order are much alike, so the steps grow.
constexpr std::array kPlaces = {1, 2, 3, 4, 6, 9, 13, 19};
constexpr double kHopeless = 1.5;        // times the default's estimate
constexpr double kLongShare = 0.2;       // of a plan's estimate
constexpr double kClearlyFaster = 0.99;  // which noise rarely is

class Search {
 public:
  Search(const ir::Graph& region, const plan::Options& options, const Timer& timer)
      : region_(region), options_(options), timer_(timer) {}

  Tuning run() {
    enter("");
    if (entries_.empty() || entries_[0].trial.launches.empty()) return {};
    for (const Key kind : kKinds) enter(std::string(to_string(kind)));
    race(1);
    // The winner's launches may be others after each race.
    for (std::size_t launch = 0; launch < entries_[best_].trial.launches.size(); ++launch) vary(launch);
    return result();
  }

 private:
  struct Entry {
    TuningTrial trial;
    plan::Plan plan;
  };

  [[nodiscard]] std::optional<plan::Plan> plan_with(const std::string& words) const {
    try {
      return plan::make_plan(region_, options_, [&](const ir::Graph&, const std::string&) { return words; });
    } catch (const UnsupportedError&) {
      return std::nullopt;
    } catch (const ir::Constraint&) {
      return std::nullopt;
    }
  }

  /// Unless it is hopeless, or an earlier one by another name.
  void enter(const std::string& words) {
    std::optional<plan::Plan> plan = plan_with(words);
    if (!plan) return;
    TuningTrial trial = {words, {}};
    for (const plan::Launch* launch : plan::launches_in(plan->steps)) trial.launches.push_back(launch->info.schedule);
    trial.estimated_microseconds = plan::estimated_microseconds(*plan, options_.target);
    if (!entries_.empty() && trial.estimated_microseconds > kHopeless * entries_[0].trial.estimated_microseconds)
      return;
    const auto is_same = [&](const Entry& entry) { return entry.trial.launches == trial.launches; };
    if (std::ranges::none_of(entries_, is_same)) entries_.push_back({std::move(trial), std::move(*plan)});
  }

  void vary(std::size_t position) {
    const TuningTrial holder = entries_[best_].trial;
    const LaunchInfo launch = plan::launches_in(entries_[best_].plan.steps)[position]->report();
    const bool has_twin_before = std::ranges::count(std::span(holder.launches).first(position), launch.schedule) > 0;
    if (has_twin_before || launch.estimated_microseconds < kLongShare * holder.estimated_microseconds) return;
    const std::size_t first = entries_.size();
    for (const int place : kPlaces) {
      if (place < std::ssize(launch.alternatives))
        enter(holder.schedule + (holder.schedule.empty() ? "" : "; ") + launch.alternatives[place]);
    }
    if (entries_.size() > first) race(first);
  }

  /// Times the entries from `first` on, and beside them the best so far.
  void race(std::size_t first) {
    std::vector<const plan::Plan*> plans = {&entries_[best_].plan};
    for (std::size_t i = first; i < entries_.size(); ++i) plans.push_back(&entries_[i].plan);
    const std::vector<double> times = timer_(plans);
    // All times are given at the clock of the first race.
    double& holder = entries_[best_].trial.microseconds;
    if (holder == 0) holder = times[0];
    const double scale = std::isfinite(holder) ? holder / times[0] : 1;
    for (std::size_t i = 1; i < times.size(); ++i) entries_[first + i - 1].trial.microseconds = scale * times[i];
    const auto fastest = static_cast<std::size_t>(std::ranges::min_element(times) - times.begin());
    if (times[fastest] < kClearlyFaster * times[0]) best_ = first + fastest - 1;
  }

  [[nodiscard]] Tuning result() const {
    Tuning tuning = {.operators = {}, .trials = {}, .chosen = static_cast<int>(best_)};
    for (const plan::Launch* launch : plan::launches_in(entries_[0].plan.steps)) {
      for (const std::string& name : launch->info.operators) {
        if (std::ranges::count(tuning.operators, name) == 0) tuning.operators.push_back(name);
      }
    }
    for (const Entry& entry : entries_) tuning.trials.push_back(entry.trial);
    return tuning;
  }

  const ir::Graph& region_;
  const plan::Options& options_;
  const Timer& timer_;
  std::vector<Entry> entries_;
  std::size_t best_ = 0;
};

}  // namespace

Tuning search(const ir::Graph& region, const plan::Options& options, const Timer& timer) {
  return Search(region, options, timer).run();
}

}  // namespace fusechain::api
