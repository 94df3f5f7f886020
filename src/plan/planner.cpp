#include "plan/planner.hpp"

#include <algorithm>

#include "plan/assemble/assemble.hpp"
#include "plan/rewrite/rewrites.hpp"
#include "plan/schedule/gpus.hpp"

namespace fusechain::plan {
namespace {

/// What a plan is judged by.
struct Score {
  Score(const Plan& plan, const Ranker& ranker) : steps(plan.steps.size()) {
    for (const Step& step : plan.steps) {
      const auto* launch = std::get_if<Launch>(&step);
      if (launch == nullptr) continue;
      const auto& [kernel, schedule, mail, offsets] = *launch->kernel;
      nearest = std::min(nearest, match(schedule.name, ranker.wanted));
      microseconds += schedule.microseconds + timings_of(ranker.options.target).launch_us;
      (kernel.product ? product_statistics : stream_statistics) += kernel.reductions.empty() ? 0 : 1;
    }
  }

  std::size_t steps;
  Match nearest = Match::none;
  double microseconds = 0;
  int product_statistics = 0;  ///< launches that have any
  int stream_statistics = 0;
};

/// Keeps the best plan of a graph and its rewrites.
class Contest {
 public:
  Contest(const ir::Graph& graph, const Options& options)
      : ranker_(options), original_(graph), plan_(plan(graph, Statistics::fused).value()) {}

  void enter(Key word, std::optional<ir::Graph> rewritten) {
    // A rewrite that sums in shorter runs rounds less, which decides a close call.
    if (rewritten && challenge(word, plan(*rewritten, Statistics::fused), 1.03)) {
      winner_ = std::move(rewritten);
    }
  }

  /// A statistic can force a small tile on its product, or make it wait. A close call goes to the fewer launches.
  void enter_deferred() {
    if (Score(plan_, ranker_).product_statistics == 0) return;
    std::optional<Plan> other = plan(graph(), Statistics::last_deferred);
    const bool is_shorter = other && other->steps.size() < plan_.steps.size();
    challenge(Key::deferred, std::move(other), is_shorter ? 0.97 : 0.93);
  }

  /// A norm need not write what only a pool or another reduction reads.
  void enter_applied_later() {
    if (Score(plan_, ranker_).stream_statistics < 2) return;
    challenge(Key::applied_later, plan(graph(), Statistics::applied_later), 0.97);
  }

  [[nodiscard]] const ir::Graph& graph() const { return winner_ ? *winner_ : original_; }
  Plan take_plan() { return std::move(plan_); }

 private:
  std::optional<Plan> plan(const ir::Graph& graph, Statistics statistics) {
    std::optional<Partition> parts = partition(graph, ranker_, statistics);
    return parts ? std::optional(assemble(graph, std::move(*parts), ranker_)) : std::nullopt;
  }

  /// True if `other` wins: by being asked for, or with an estimate below `handicap` times the best so far.
  bool challenge(Key word, std::optional<Plan> other, double handicap) {
    if (!other) return false;
    const Score best(plan_, ranker_);
    const Score score(*other, ranker_);
    const bool is_cheaper = score.microseconds < handicap * best.microseconds && !forced_;
    const bool is_forced = ranker_.wanted == Words{word};
    forced_ |= is_forced;
    if (!is_forced && (score.nearest == best.nearest ? !is_cheaper : score.nearest > best.nearest)) return false;
    plan_ = std::move(*other);
    return true;
  }

  Ranker ranker_;
  const ir::Graph& original_;
  std::optional<ir::Graph> winner_;
  Plan plan_;
  bool forced_ = false;
};

}  // namespace

Plan make_plan(const ir::Graph& graph, const Options& options) {
  const std::optional<ir::Graph> by_phase = separate_phases(graph);
  const ir::Graph& plain = by_phase ? *by_phase : graph;
  Contest contest(plain, options);
  const auto enter_split_k = [&](const ir::Graph& whole) {
    for (const int columns : {128, 256})
      contest.enter(Key::split_k, split_long_products(whole, options.target, columns));
  };
  enter_split_k(plain);
  if (const std::optional<ir::Graph> streamed = stream_thin_products(plain)) {
    contest.enter(Key::streamed, streamed);
    enter_split_k(*streamed);
  }
  contest.enter_deferred();
  contest.enter_applied_later();
  contest.enter(Key::recomputed, repeat_cheap_convolutions(contest.graph()));
  return contest.take_plan();
}

}  // namespace fusechain::plan
