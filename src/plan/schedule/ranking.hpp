// Asks the schedulers for a kernel's candidates, and orders them.
#pragma once

#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

/// What decides how a product rounds: its loop, the cells of a chunk, and which operand is on the left.
struct SumOrder {
  Key loop;
  int cells;
  int parts;
  bool swapped;
  friend std::strong_ordering operator<=>(const SumOrder&, const SumOrder&) = default;  // NOLINT(*-use-nullptr)
};
SumOrder sum_order(const Schedule& schedule);

struct Ranking {
  /// None if there is no candidate. It may give a reduction Scope::split although the kernel finishes it: that is a
  /// proposal to cut the kernel there.
  std::optional<Schedule> best;
  std::shared_ptr<const std::vector<std::string>> names;  ///< of all the candidates, in order
  std::vector<std::string> passed_over;  ///< the best of each other kind, or else that kind, with the reason
};

/// Words for an estimate that has lost. `otherwise` is the reason if it was the lower one.
std::string comparison(double microseconds, double winner, std::string_view otherwise);

class Ranker {
 public:
  Ranker(const Options& options, const std::string& words)
      : options(options),
        wishes(parse_words(words)),
        reason_for_wishes(words == options.schedule ? "the schedule option asks for another"
                                                    : "tuning found another faster") {}

  /// Candidates that sum in `order` come first, then those that its words ask for, then the fastest. Kernels of
  /// equal structure are ranked once.
  Ranking rank(const Kernel& kernel, const std::optional<SumOrder>& order = std::nullopt);

  const Options& options;
  const Wishes wishes;
  const std::string_view reason_for_wishes;

 private:
  [[nodiscard]] Ranking rank_anew(const Kernel& kernel, const std::optional<SumOrder>& order) const;

  std::map<std::pair<Kernel, std::optional<SumOrder>>, Ranking> rankings_;
};

}  // namespace fusechain::plan
