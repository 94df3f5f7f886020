#include "plan/contest.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "plan/assemble/assemble.hpp"
#include "plan/schedule/dimensions.hpp"

namespace fusechain::plan {
namespace {

/// A challenger wins with an estimate below this times the best so far. A close call goes to a form of the product
/// whose operand or result is not stored, and against a further launch, unless that shortens sums which never restart.
constexpr double handicap(Key form, bool sums_by_fma) {
  constexpr double kFavoured = 1.03;
  switch (form) {
    case Key::deferred: return 0.98;
    case Key::applied_later: return 0.97;
    case Key::split_k: return sums_by_fma ? kFavoured : 0.96;
    case Key::channels_last: return 0.93;
    default: return kFavoured;
  }
}

constexpr std::array<std::pair<Key, const char*>, 7> kRequirements = {{
    {Key::split_k, "a product with a K of 512 or more, and tiles for at most half the SMs"},
    {Key::streamed, "a product of at most 4 rows or columns"},
    {Key::channels_last, "a convolution of several channels that are not yet adjacent in whole vectors"},
    {Key::prologue, "sm_90, and a 16-bit operand that follows from one array of at most 16 bits for each term"},
    {Key::deferred, "a statistic in a product's launch, or one that crosses others"},
    {Key::applied_later, "two launches with statistics and no product"},
    {Key::recomputed, "a norm after a convolution of at most 400 terms, which both launches can sum in one order"},
}};

/// What a plan is judged by.
struct Score {
  Score(const Plan& plan, const Ranker& ranker) : microseconds(estimated_microseconds(plan, ranker.options.target)) {
    for (const Step& step : plan.steps) {
      const auto* launch = std::get_if<Launch>(&step);
      if (launch == nullptr) continue;
      const auto& [kernel, schedule, mail, offsets] = *launch->kernel;
      ++launches;
      nearest = std::min(nearest, match(schedule.name, ranker.wishes.names));
      if (kernel.attention) continue;
      (kernel.product ? product_statistics : stream_statistics) += kernel.reductions.empty() ? 0 : 1;
      crosses |= schedule.stream() != nullptr && slice_count(schedule) > 1;
    }
  }

  int launches = 0;
  Match nearest = Match::none;
  double microseconds;
  int product_statistics = 0;  ///< launches that have any
  int stream_statistics = 0;
  bool crosses = false;  ///< whether a stream has statistics of both rows and columns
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
      const std::vector<SplitK> splits = ways_to_split(region_, region_[*product_], ranker_.options.target);
      for (const SplitK& split : splits) enter(Key::split_k, {split});
      for (int operand = 0; operand < 2; ++operand) {
        if (!may_compute(region_, region_[*product_], operand)) continue;
        enter(Key::prologue, {Computed{operand}});
        for (const SplitK& split : splits) enter(Key::prologue, {Computed{operand, split}});
      }
      if (may_stream(region_, region_[*product_])) enter(Key::streamed, {Streamed{}});
      if (may_put_channels_last(region_, region_[*product_])) {
        enter(Key::channels_last, {ChannelsLast{}});
        for (const SplitK& split : splits) {
          if (split.within_earlier) enter(Key::channels_last, {ChannelsLast{split}});
        }
      }
    }
    if (std::ranges::any_of(region_.nodes(), [](const ir::Node& node) { return node.as<ir::Reduce>() != nullptr; })) {
      // A statistic can force a small tile on its product, or make it wait. One of columns takes a stream's registers.
      if (best().score.product_statistics > 0 || best().score.crosses)
        enter(Key::deferred, {best().choice.form, Statistics::last_deferred});
      // A norm need not write what only a pool or another reduction reads.
      if (best().score.stream_statistics > 1)
        enter(Key::applied_later, {best().choice.form, Statistics::applied_later});
      if (product_ && !best().choice.form && may_recompute(region_, *product_)) enter(Key::recomputed, {Recomputed{}});
    }
    Choice choice = entries_.empty() ? Choice{} : best().choice;
    choice.passed_over = explain_losers();
    choice.ranker = &ranker_;
    return choice;
  }

 private:
  struct Entry {
    std::optional<Key> word;  ///< none for the region as it is written
    Choice choice;
    Score score;
  };

  std::optional<Score> score(const Choice& choice) {
    std::optional<ir::Rewritten> rewritten;
    if (choice.form) rewritten = rewrite_products(region_, {{*product_, *choice.form}});
    const ir::Graph& graph = rewritten ? rewritten->graph : region_;
    Partition parts = partition(graph, ranker_, [&](ir::NodeId /*root*/) {
      return Policy{choice.statistics, ranker_};
    });
    const auto has_prologue = [](const Part& part) { return part.kernel.product && part.kernel.product->prologue; };
    const bool wants_prologue = choice.form && std::holds_alternative<Computed>(*choice.form);
    if (!parts.disagreeing.empty() || wants_prologue != std::ranges::any_of(parts.parts, has_prologue))
      return std::nullopt;
    return Score(assemble(graph, std::move(parts), ranker_), ranker_);
  }

  /// The region as it is written is planned only once something is to be compared with it.
  const Entry& best() {
    if (entries_.empty()) entries_.push_back({std::nullopt, {}, score({}).value()});
    return entries_[best_];
  }

  [[nodiscard]] bool sums_by_fma() const {
    return product_ && region_[region_[*product_].operands[0]].dtype == f32 &&
           region_[*product_].as<ir::Contract>()->mode.value_or(ranker_.options.matmul) == MatmulMode::fma;
  }

  [[nodiscard]] bool is_forced(std::optional<Key> word) const {
    return has(ranker_.wishes.forms, word.value_or(Key::as_written));
  }

  /// The challenger wins by being asked for, by having the schedule that is, or else by its estimate.
  void enter(Key word, const Choice& challenger) {
    const Entry holder = best();
    std::optional<Score> other;
    try {
      other = score(challenger);
    } catch (const UnsupportedError&) {
      return;  // as written, it has a plan
    } catch (const ir::Constraint&) {
      return;
    }
    if (!other) return;
    // Only a further launch is held against a form.
    const double usual = handicap(word, sums_by_fma());
    const double margin = other->launches <= holder.score.launches ? std::max(usual, 1.0) : usual;
    const bool is_better =
        std::tuple(!is_forced(word), other->nearest, other->microseconds) <
        std::tuple(!is_forced(holder.word), holder.score.nearest, margin * holder.score.microseconds);
    if (is_better || (is_forced(word) && word != holder.word)) best_ = entries_.size();
    entries_.push_back({word, challenger, *other});
  }

  std::vector<std::string> explain_losers() {
    std::vector<std::string> lines;
    for (const auto& [word, choice, score] : entries_) {
      if (score.microseconds == best().score.microseconds) continue;  // the winner, or the same plan by another name
      const auto* split = word == Key::split_k ? std::get_if<SplitK>(&choice.form.value()) : nullptr;
      const bool was_asked = is_forced(best().word) || score.nearest != best().score.nearest;
      lines.push_back(fmt::format("{}{}: with the launches that follow, {}", word ? to_string(*word) : "as written",
                                  split != nullptr ? fmt::format(" in {} parts", split->parts) : "",
                                  comparison(score.microseconds, best().score.microseconds,
                                             was_asked ? ranker_.reason_for_wishes : "that is too close to call")));
    }
    const bool attends =
        std::ranges::any_of(region_.nodes(), [](const ir::Node& node) { return node.as<ir::Attend>() != nullptr; });
    for (const auto& [word, requirement] : kRequirements) {
      if (attends && word == Key::split_k) continue;  // its keys are split already
      if (is_forced(word) && std::ranges::count(entries_, word, &Entry::word) == 0)
        lines.push_back(fmt::format("{}: it needs {}", to_string(word), requirement));
    }
    return lines;
  }

  const ir::Graph& region_;
  Ranker& ranker_;
  std::optional<ir::NodeId> product_;
  std::vector<Entry> entries_;
  std::size_t best_ = 0;
};

}  // namespace

Choice choose(const ir::Graph& region, Ranker& ranker) { return Contest(region, ranker).run(); }

}  // namespace fusechain::plan
