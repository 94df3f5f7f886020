#include "ir/statistic.hpp"

#include <array>
#include <stdexcept>

namespace fusechain::ir {

Combiner combiner_of(Statistic statistic) {
  switch (statistic) {
    case Statistic::sum: return Combiner::sum;
    case Statistic::max: return Combiner::max;
    case Statistic::min: return Combiner::min;
    case Statistic::mean:
    case Statistic::variance: return Combiner::moments;
    case Statistic::peak:
    case Statistic::exp_sum: return Combiner::logsumexp;
  }
  throw std::logic_error("unknown statistic");
}

std::string_view to_string(Statistic statistic) {
  static constexpr std::array kNames = {"sum", "max", "min", "mean", "variance", "peak", "exp_sum"};
  static_assert(kNames.size() == static_cast<std::size_t>(Statistic::exp_sum) + 1);
  return kNames[static_cast<std::size_t>(statistic)];
}

}  // namespace fusechain::ir
