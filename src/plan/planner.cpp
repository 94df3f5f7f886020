#include "plan/planner.hpp"

#include <algorithm>

#include "plan/fuse/partition.hpp"
#include "plan/rewrite/rewrites.hpp"
#include "plan/schedule/stage_model.hpp"
#include "plan/schedule/words.hpp"

namespace fusechain::plan {
namespace {

/// The `distance` of its nearest launch.
int plan_distance(const Plan& plan, const std::string& wanted) {
  int nearest = wanted.empty() ? 0 : 2;
  for (const Step& step : plan.steps) {
    if (const auto* launch = std::get_if<Launch>(&step))
      nearest = std::min(nearest, distance(launch->info.schedule, wanted));
  }
  return nearest;
}

double estimate(const Plan& plan) {
  double microseconds = 0;
  for (const Step& step : plan.steps) {
    const auto* launch = std::get_if<Launch>(&step);
    microseconds += launch != nullptr ? launch->info.estimated_microseconds + kLaunchMicroseconds : 0;
  }
  return microseconds;
}

/// How many of its launches of this family have a statistic.
std::ptrdiff_t statistic_count(const Plan& plan, std::string_view family) {
  return std::count_if(plan.steps.begin(), plan.steps.end(), [&](const Step& step) {
    const auto* launch = std::get_if<Launch>(&step);
    return launch != nullptr && launch->info.family == family && !launch->info.residency.empty();
  });
}

/// Keeps the best plan of a graph and its rewrites.
class Contest {
 public:
  Contest(const ir::Graph& graph, const Options& options)
      : options_(options), original_(graph), plan_(partition(graph, options, Statistics::fused).value()) {}

  void enter(std::string_view word, std::optional<ir::Graph> rewritten) {
    // A rewrite that sums in shorter runs rounds less, which decides a close call.
    if (rewritten && challenge(word, partition(*rewritten, options_, Statistics::fused), 1.03)) {
      winner_ = std::move(rewritten);
    }
  }

  /// A statistic can force a small tile on its product, or make it wait. A close call goes to the fewer launches.
  void enter_deferred() {
    if (statistic_count(plan_, "contract") == 0) return;
    std::optional<Plan> other = partition(graph(), options_, Statistics::last_deferred);
    const bool is_shorter = other && other->steps.size() < plan_.steps.size();
    challenge("deferred", std::move(other), is_shorter ? 0.97 : 0.93);
  }

  /// A norm need not write what only a pool or another reduction reads.
  void enter_applied_later() {
    if (statistic_count(plan_, "reduce") < 2) return;
    challenge("applied-later", partition(graph(), options_, Statistics::applied_later), 0.97);
  }

  [[nodiscard]] const ir::Graph& graph() const { return winner_ ? *winner_ : original_; }
  Plan take_plan() { return std::move(plan_); }

 private:
  /// True if `other` wins: by being asked for, or with an estimate below `handicap` times the best so far.
  bool challenge(std::string_view word, std::optional<Plan> other, double handicap) {
    if (!other) return false;
    const int nearer = plan_distance(plan_, options_.schedule) - plan_distance(*other, options_.schedule);
    const bool cheaper = estimate(*other) < handicap * estimate(plan_) && !forced_;
    forced_ |= options_.schedule == word;
    if (options_.schedule != word && nearer <= 0 && (nearer < 0 || !cheaper)) return false;
    plan_ = std::move(*other);
    return true;
  }

  const Options& options_;
  const ir::Graph& original_;
  std::optional<ir::Graph> winner_;
  Plan plan_;
  bool forced_ = false;
};

}  // namespace

Plan make_plan(const ir::Graph& graph, const Options& options) {
  check_schedule_words(options.schedule);
  const std::optional<ir::Graph> by_phase = separate_phases(graph);
  const ir::Graph& plain = by_phase ? *by_phase : graph;
  Contest contest(plain, options);
  const auto enter_split_k = [&](const ir::Graph& whole) {
    for (const int columns : {128, 256}) contest.enter("split-k", split_long_products(whole, options.target, columns));
  };
  enter_split_k(plain);
  if (const std::optional<ir::Graph> streamed = stream_thin_products(plain)) {
    contest.enter("streamed", streamed);
    enter_split_k(*streamed);
  }
  contest.enter_deferred();
  contest.enter_applied_later();
  contest.enter("recomputed", repeat_cheap_convolutions(contest.graph()));
  return contest.take_plan();
}

}  // namespace fusechain::plan
