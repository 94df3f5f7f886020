#include "plan/schedule/stream/stream.hpp"

#include <algorithm>
#include <cmath>

namespace fusechain::plan {
namespace {

class StreamModel {
 public:
  StreamModel(const Kernel& kernel, const StageModel& model, const Schedule& schedule, const Target& target,
              int occupancy)
      : kernel_(kernel), model_(model), schedule_(schedule), target_(target), occupancy_(occupancy) {}

  /// Memory, instruction issue, the path to L2 and the life of a block each bound the time.
  [[nodiscard]] double microseconds(const StageCost& cost) const {
    const auto& fitted = gpu_.stream;
    const double waves = std::ceil(tiles_ / at_once_);
    const double per_sm = std::ceil(tiles_ / sms_);
    const Traffic again = reread_traffic();
    const double bytes = model_.memory_bytes(schedule_, !is_split_) + again.memory + split_bytes();
    // A scheduler with few warps cannot hide the latency of their instructions, unless each loops over many sums.
    const double warps = at_once_ / sms_ * schedule_.threads / 32;
    const double hiding = schedule_.is_sliding() && steps_ > 1 ? fitted.hiding_warps_sliding : fitted.hiding_warps;
    const double issue = cost.issue_microseconds * (fitted.issue_weight + hiding / warps);
    const double moving = (bytes + again.l2) / tiles_ * (at_once_ / sms_) / fitted.sm_bytes_per_us;
    const double life = (trips() * slices_ + fitted.first_trips) * fitted.trip_us + cost.merge_microseconds +
                        fitted.issue_in_life * issue + moving;
    const double memory = bytes / memory_rate(target_);
    // Between near equals, the shorter code compiles faster. Unrolled steps also load all their parameters at once.
    const double unrolling = schedule_.stream()->prefetched_steps > 0     ? 0
                             : model_.steps_through_parameters(schedule_) ? fitted.share_with_parameters
                                                                          : fitted.share_per_unrolled_step;
    const double code = unrolling * schedule_.register_steps * memory;
    return overlapped({memory, per_sm * issue, per_sm * cost.transfer_microseconds, waves * life}) +
           waves * stall(cost.merge_microseconds + fitted.issue_in_stall * issue * occupancy_) + other_launches() +
           code;
  }

 private:
  struct Traffic {
    double memory = 0;
    double l2 = 0;
  };

  [[nodiscard]] double usable_share() const {
    if (schedule_.cluster_size <= 2) return 1;
    return 1 - gpu_.stream.idle_sm_share * std::min(1.0, schedule_.cluster_size / 8.0 / occupancy_);
  }

  [[nodiscard]] Traffic reread_traffic() const {
    Traffic traffic;
    for (const StageModel::Reread& reread : model_.rereads(schedule_)) {
      const double unheld = static_cast<double>(reread.bytes) * unheld_steps_ / steps_;
      const double waiting = std::max(is_split_ ? unheld : unheld * at_once_ / tiles_, 1.0);
      const double missed =
          1 - std::min(1.0, gpu_.stream.waiting_l2_share * static_cast<double>(target_.l2_bytes) / waiting);
      traffic.memory += (reread.passes - 1) * unheld * (gpu_.stream.l2_hit_bytes + gpu_.stream.l2_miss_bytes * missed);
      traffic.l2 += (reread.passes - 1) * unheld;
    }
    return traffic;
  }

  [[nodiscard]] bool is_applied_later(const Reduction& reduction) const {
    return kernel_.stage_count() > reduction.stage + 1;
  }

  /// The partials, and a second read of inputs that would otherwise have stayed in registers.
  [[nodiscard]] double split_bytes() const {
    double per_tile = 0;
    for (std::size_t r = 0; r < schedule_.scopes.size(); ++r) {
      if (schedule_.scopes[r] != Scope::split) continue;
      const Reduction& reduction = kernel_.reductions[r];
      per_tile += 16.0 * field_count(reduction.combiner) * merge_shape(schedule_, reduction).groups;
      if (steps_ == 1 && !reduction.is_split && is_applied_later(reduction))
        per_tile += model_.chunk_bytes(schedule_) * schedule_.threads * slices_;
    }
    return per_tile * tiles_;
  }

  [[nodiscard]] double other_launches() const {
    double microseconds = schedule_.stream()->teams > 0 ? gpu_.launch_us : 0;  // zeroing the mailboxes
    microseconds += gpu_.launch_us * static_cast<double>(schedule_.stream()->repacked_loads.size());
    for (std::size_t r = 0; r < schedule_.scopes.size(); ++r) {
      if (schedule_.scopes[r] != Scope::split) continue;
      microseconds += gpu_.stream.split_launch_us * (is_applied_later(kernel_.reductions[r]) && steps_ > 1
                                                         ? gpu_.stream.applying_launches
                                                         : gpu_.stream.merging_launches);
    }
    return microseconds;
  }

  /// How often a block waits for memory, one wait after another.
  [[nodiscard]] double trips() const {
    const double looping = unheld_steps_ > 1 ? unheld_steps_ * std::min(kernel_.stage_count(), 2) : 1;
    // Parameters that vary along a loop come from L2 in each step, unless they stay in what is left of L1.
    const auto [parameters, per_tile] = model_.parameter_bytes(schedule_);
    if (per_tile < 16 * steps_) return looping;
    const double l1_bytes =
        gpu_.stream.l1_per_shared_byte * target_.shared_bytes_per_block - occupancy_ * schedule_.shared_bytes;
    return looping + std::min(1.0, gpu_.stream.parameter_pressure * parameters / l1_bytes) *
                         gpu_.stream.parameter_trips * schedule_.shared_steps;
  }

  /// The blocks of one team stop together, and memory stops with them unless a prefetch keeps it busy.
  [[nodiscard]] double stall(double waiting) const {
    if (schedule_.stream()->teams == 0) return 0;
    return waiting / std::pow(schedule_.stream()->teams, gpu_.stream.team_overlap) *
           (1 - 2.0 * schedule_.stream()->prefetched_steps / steps_);
  }

  const Kernel& kernel_;
  const StageModel& model_;
  const Schedule& schedule_;
  const Target& target_;
  const Timings& gpu_ = timings_of(target_);
  const int occupancy_;
  const bool is_split_ = !schedule_.scopes.empty() && schedule_.scopes[0] == Scope::split;
  const double steps_ = product_over(schedule_, kAllAxes, &Tiling::steps);
  const double slices_ = slice_count(schedule_);
  const double unheld_steps_ = steps_ - schedule_.register_steps - schedule_.shared_steps;
  const double tiles_ = product_over(schedule_, kAllAxes, &Tiling::blocks);
  const double sms_ = std::min<double>(target_.sm_count * usable_share(), schedule_.blocks);
  const double at_once_ = std::min<double>(sms_ * occupancy_, schedule_.blocks);  // blocks
};

}  // namespace

double stream_microseconds(const Kernel& kernel, const StageModel& model, const Schedule& schedule,
                           const StageCost& cost, const Target& target, int occupancy) {
  return StreamModel(kernel, model, schedule, target, occupancy).microseconds(cost);
}

}  // namespace fusechain::plan
