#include "plan/contest.hpp"

#include <algorithm>
#include <utility>

#include <fmt/core.h>

#include "plan/assemble/assemble.hpp"
#include "plan/schedule/gpus.hpp"

namespace fusechain::plan {
namespace {

// A challenger wins with an estimate below its handicap times the best so far.
constexpr double kRewriteHandicap = 1.03;  // shorter sums round less, which decides a close call
constexpr double kHandicap = 0.97;
constexpr double kFurtherLaunchHandicap = 0.93;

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

class Contest {
 public:
  Contest(const ir::Graph& region, Ranker& ranker) : region_(region), ranker_(ranker) {
    const auto product =
        std::ranges::find_if(region.nodes(), [](const ir::Node& node) { return node.as<ir::Contract>() != nullptr; });
    if (product != region.nodes().end()) product_ = product - region.nodes().begin();
  }

  Choice run() {
    if (product_) {
      for (const SplitK& split : ways_to_split(region_, region_[*product_], ranker_.options.target))
        enter(Key::split_k, {split});
      if (may_stream(region_, region_[*product_])) enter(Key::streamed, {Streamed{}});
    }
    if (std::ranges::any_of(region_.nodes(), [](const ir::Node& node) { return node.as<ir::Reduce>() != nullptr; })) {
      // A statistic can force a small tile on its product, or make it wait.
      if (best().product_statistics > 0) enter(Key::deferred, {choice_.form, Statistics::last_deferred});
      // A norm need not write what only a pool or another reduction reads.
      if (best().stream_statistics > 1) enter(Key::applied_later, {choice_.form, Statistics::applied_later});
      if (product_ && !choice_.form && may_recompute(region_, *product_)) enter(Key::recomputed, {Recomputed{}});
    }
    for (const auto& [name, microseconds] : losers_) {
      if (microseconds != best().microseconds)
        choice_.passed_over.push_back(
            fmt::format("{}: {} for these launches together", name, comparison(microseconds, best().microseconds)));
    }
    return choice_;
  }

 private:
  std::optional<Score> score(const Choice& choice) {
    std::optional<ir::Rewritten> rewritten;
    if (choice.form) rewritten = rewrite_products(region_, {{*product_, *choice.form}});
    const ir::Graph& graph = rewritten ? rewritten->graph : region_;
    std::optional<Partition> parts = partition(graph, ranker_, [&](ir::NodeId /*root*/) { return choice.statistics; });
    if (!parts) return std::nullopt;
    return Score(assemble(graph, std::move(*parts), ranker_), ranker_);
  }

  /// A region without a challenger is never planned here.
  const Score& best() { return best_ ? *best_ : best_.emplace(score(choice_).value()); }

  /// The challenger wins by being asked for, or by its estimate.
  void enter(Key word, const Choice& challenger) {
    const std::optional<Score> other = score(challenger);
    if (!other) return;
    const bool is_rewrite = challenger.statistics == Statistics::fused;
    const bool adds_launch = word == Key::deferred && other->steps >= best().steps;
    const double handicap = is_rewrite ? kRewriteHandicap : adds_launch ? kFurtherLaunchHandicap : kHandicap;
    const bool is_forced = std::ranges::count(ranker_.wanted, Word(word)) > 0;
    const bool wins = std::tuple(!is_forced, other->nearest, other->microseconds) <
                          std::tuple(!is_forced_, best().nearest, handicap * best().microseconds) ||
                      (is_forced && word != word_);
    const std::optional<Key> loser = wins ? std::exchange(word_, word) : word;
    losers_.emplace_back(loser ? to_string(*loser) : "as written", wins ? best().microseconds : other->microseconds);
    if (!wins) return;
    choice_ = challenger;
    best_ = other;
    is_forced_ = is_forced;
  }

  const ir::Graph& region_;
  Ranker& ranker_;
  std::optional<ir::NodeId> product_;
  Choice choice_;
  std::optional<Key> word_;  // of that choice
  std::optional<Score> best_;
  bool is_forced_ = false;
  std::vector<std::pair<std::string_view, double>> losers_;
};

}  // namespace

const Choice& Judge::choose(const Regions& regions, int region) {
  const auto [entry, is_new] = choices_.try_emplace(regions.structure(region));
  if (is_new) entry->second = Contest(regions.cut_out(region), ranker_).run();
  return entry->second;
}

}  // namespace fusechain::plan
