#include "plan/planner.hpp"

#include <algorithm>

#include "plan/partition.hpp"
#include "plan/rewrites.hpp"
#include "plan/schedule_words.hpp"
#include "plan/stage_model.hpp"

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

/// Keeps the best plan of a graph and its rewrites.
class Contest {
 public:
  Contest(const ir::Graph& graph, const Options& options)
      : options_(options), original_(graph), plan_(partition(graph, options).value()) {}

  void enter(std::string_view word, std::optional<ir::Graph> rewritten) {
    std::optional<Plan> other = rewritten ? partition(*rewritten, options_) : std::nullopt;
    if (!other) return;
    const int nearer = plan_distance(plan_, options_.schedule) - plan_distance(*other, options_.schedule);
    // A rewrite that sums in shorter runs rounds less, which decides a close call.
    const bool cheaper = estimate(*other) < 1.03 * estimate(plan_) && !forced_;
    forced_ |= options_.schedule == word;
    if (options_.schedule != word && nearer <= 0 && (nearer < 0 || !cheaper)) return;
    winner_ = std::move(rewritten);
    plan_ = std::move(*other);
  }

  [[nodiscard]] const ir::Graph& graph() const { return winner_ ? *winner_ : original_; }
  Plan take_plan() { return std::move(plan_); }

 private:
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
  contest.enter("recomputed", repeat_cheap_convolutions(contest.graph()));
  return contest.take_plan();
}

}  // namespace fusechain::plan
