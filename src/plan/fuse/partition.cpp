#include "plan/fuse/partition.hpp"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "plan/assemble/launch.hpp"
#include "plan/assemble/memory_plan.hpp"
#include "plan/fuse/fusion.hpp"
#include "plan/kernel/join_axes.hpp"
#include "plan/schedule/dimensions.hpp"
#include "plan/schedule/repack.hpp"
#include "plan/schedule/schedulers.hpp"
#include "plan/schedule/words.hpp"
#include "process/interrupt.hpp"

namespace fusechain::plan {
namespace {

/// What a later launch may have to compute again. Without a bound, each norm of a chain would repeat all before it.
constexpr std::size_t kMostRepeatedValues = 100;

constexpr int kMailBytes = 16;

/// The first reduction that the schedule wants split although the kernel finishes it.
std::optional<std::size_t> proposed_split(const Kernel& kernel, const Schedule& schedule) {
  for (std::size_t r = 0; r < kernel.reductions.size(); ++r) {
    if (schedule.scopes[r] == Scope::split && !kernel.reductions[r].is_split) return r;
  }
  return std::nullopt;
}

/// Whether it has a value for each point of the kernel, with a statistic applied.
bool is_normalised(const Kernel& kernel, const Store& store) {
  return kernel.values[store.value].stage > 0 && store.access.varies() == kernel.value_axes();
}

void exclude_last_reduction(const Fusion& fusion, std::string_view reason, Limits& limits) {
  for (const ir::NodeId node : fusion.reduction_nodes.back()) limits.excluded[node] = reason;
}

/// What decides how a product rounds: its loop, the cells of a chunk, and which operand is on the left.
using SumOrder = std::tuple<MainLoop, int, bool>;

SumOrder sum_order(const Kernel& kernel, const Schedule& schedule) {
  const ProductSchedule& product = schedule.product.value();
  return {product.loop, product.patch ? product.patch->cells : 0,
          product.a.access.offset == kernel.product.value().a.offset};
}

class Partitioner {
 public:
  Partitioner(const ir::Graph& graph, const Options& options, Statistics statistics)
      : graph_(graph), options_(options), statistics_(statistics), ledger_(graph, options.aligned) {}

  std::optional<Plan> run() {
    for (ir::NodeId node = 0; node < std::ssize(graph_.nodes()); ++node) {
      while (ledger_.is_live(node) && is_anchor(graph_[node]) && !ledger_.is_finished(node)) plan_kernel(node);
    }
    // In the graph's order, so that each kernel starts from what the one before has stored.
    for (ir::NodeId node = 0; node < std::ssize(graph_.nodes()); ++node) {
      while (!ledger_.open_sinks(node).empty()) plan_kernel(node);
    }
    for (const Sink& sink : ledger_.sinks()) {
      if (sink.final_placement) copy_back(sink, *sink.final_placement);
    }
    if (!repeats_agree_) return std::nullopt;
    plan_.buffers = ledger_.buffers();
    find_in_place_pairs(graph_, plan_);
    borrow_outputs(plan_);
    lay_out_workspace(plan_);
    return std::move(plan_);
  }

 private:
  /// Fuses as much as possible, then gives up reductions until the best schedule takes the kernel as it is.
  void plan_kernel(ir::NodeId root) {
    for (Limits limits;;) {
      Fusion fusion = with_operands_stored([&] { return fuse(ledger_, root, limits, options_.matmul); });
      if (hold_back(fusion, limits)) continue;
      join_axes(fusion.kernel);
      std::vector<Schedule> ranked = rank(fusion.kernel);
      const bool agrees = !fusion.kernel.product || ranked.empty() || follow_original(root, fusion.kernel, ranked);
      const std::vector<Reduction>& reductions = fusion.kernel.reductions;
      if (ranked.empty() && (reductions.empty() || fusion.reduction_nodes.back().front() == root)) {
        throw UnsupportedError(fmt::format("{}: no kernel fits the grid of {} and its {} bytes of shared memory",
                                           graph_[root].origin, to_string(options_.target),
                                           options_.target.shared_bytes_per_block));
      }
      const std::optional<std::size_t> split = ranked.empty() ? std::nullopt : proposed_split(fusion.kernel, ranked[0]);
      if (!ranked.empty() && !split) {
        repeats_agree_ &= agrees;
        return commit(std::move(fusion), std::move(ranked));
      }

      // A later reduction over other axes may be what forces the split, so that one goes first.
      const auto includes_split = [&](const Reduction& later) {
        return (reductions[*split].reduced & ~later.reduced) == 0;
      };
      // Partials of one value each would be the values themselves, which an ordinary store writes better.
      const bool summarises = split && ((*split == 0 && !fusion.kernel.product) ||
                                        product_over(ranked[0], reductions[*split].reduced, &Tiling::block_extent) > 1);
      if (summarises && std::all_of(reductions.begin() + static_cast<int>(*split), reductions.end(), includes_split)) {
        limits.split.insert(fusion.reduction_nodes[*split].begin(), fusion.reduction_nodes[*split].end());
      } else {
        exclude_last_reduction(fusion, "its groups do not fit the tiles of this kernel", limits);
      }
    }
  }

  /// Adds the limit that `statistics_` asks for, and returns whether there was one to add.
  bool hold_back(const Fusion& fusion, Limits& limits) const {
    const Kernel& kernel = fusion.kernel;
    const auto stored = std::count_if(kernel.stores.begin(), kernel.stores.end(),
                                      [&](const Store& store) { return is_normalised(kernel, store); });
    const auto handed_over =
        std::count_if(fusion.handovers.begin(), fusion.handovers.end(),
                      [&](const Handover& handover) { return is_normalised(kernel, kernel.stores[handover.store]); });
    if (stored == 0) return false;
    if (statistics_ == Statistics::last_deferred && kernel.product && limits.excluded.empty()) {
      exclude_last_reduction(fusion, "it is faster in a launch of its own", limits);
      return true;
    }
    const bool is_for_later = statistics_ == Statistics::applied_later && !kernel.product && handed_over == stored &&
                              kernel.values.size() <= kMostRepeatedValues;
    return is_for_later && std::exchange(limits.applies_statistics, false);
  }

  /// A statistic must describe the very numbers that it is applied to, or a constant group would not come out as zero.
  /// So a repeat's candidates that round like its original go first. False if it has none.
  bool follow_original(ir::NodeId root, const Kernel& kernel, std::vector<Schedule>& ranked) {
    SumOrder& order = sum_orders_[graph_[root].operands];
    if (!graph_[root].as<ir::Contract>()->is_repeat) order = sum_order(kernel, ranked.front());
    const auto agrees = [&](const Schedule& schedule) { return sum_order(kernel, schedule) == order; };
    return std::stable_partition(ranked.begin(), ranked.end(), agrees) != ranked.begin();
  }

  template <class Attempt>
  Fusion with_operands_stored(Attempt attempt) {
    while (true) {
      try {
        return attempt();
      } catch (const Refusal& refusal) {
        store_first(refusal);
      }
    }
  }

  void store_first(const Refusal& refusal) {
    Fusion fusion = with_operands_stored([&] { return fuse_alone(ledger_, refusal.store_first.value()); });
    fusion.cuts = {refusal.reason};
    std::vector<Schedule> ranked = rank(fusion.kernel);
    commit(std::move(fusion), std::move(ranked));
  }

  /// Best first, with any that the options ask for before all others.
  [[nodiscard]] std::vector<Schedule> rank(const Kernel& kernel) const {
    process::check_interrupt();
    std::vector<Schedule> all =
        kernel.product ? product_candidates(kernel, options_) : stream_candidates(kernel, options_);
    std::vector<std::tuple<int, double, std::size_t>> order;
    for (std::size_t i = 0; i < all.size(); ++i) {
      order.emplace_back(distance(all[i].name, options_.schedule), all[i].microseconds, i);
    }
    std::sort(order.begin(), order.end());
    std::vector<Schedule> ranked;
    ranked.reserve(all.size());
    for (const auto& entry : order) ranked.push_back(std::move(all[std::get<2>(entry)]));
    return ranked;
  }

  void commit(Fusion fusion, std::vector<Schedule> ranked) {
    for (const ir::NodeId node : fusion.unrounded) ledger_.keep_unrounded(node);
    for (const ir::NodeId node : fusion.exact_statistics) ledger_.mark_exact_statistic(node);
    for (const int position : fusion.sinks) {
      const Sink& sink = ledger_.sinks()[position];
      ledger_.mark_written(position);
      if (sink.placement.array.dtype == graph_[sink.node].dtype && !ledger_.find(sink.node, Reader::product)) {
        ledger_.place(sink.node, sink.placement);
      }
    }
    for (Handover& handover : fusion.handovers) {
      Array& array = fusion.kernel.stores[handover.store].access.array;
      array.buffer = ledger_.allocate(array.dtype, array.elements).buffer;
      ledger_.place(handover.node, {array, 0, std::move(handover.strides)});
    }
    for (std::size_t r = 0; r < fusion.kernel.reductions.size(); ++r) {
      if (fusion.kernel.reductions[r].is_split) place_partials(fusion, r, ranked.front());
    }
    for (const ir::NodeId node : fusion.finished) ledger_.finish(node);
    LaunchInfo info;
    info.operators = std::move(fusion.operators);
    info.cuts = std::move(fusion.cuts);
    launch(std::move(fusion.kernel), std::move(ranked), std::move(info));
  }

  /// Parts are adjacent in memory, unless neighbouring threads hold neighbouring groups.
  void place_partials(Fusion& fusion, std::size_t r, const Schedule& schedule) {
    Reduction& reduction = fusion.kernel.reductions[r];
    const ir::Shape& shape = graph_[fusion.reduction_nodes[r].front()].shape;
    const std::int64_t groups = ir::element_count(shape);
    const std::int64_t parts = merge_shape(schedule, reduction).blocks;
    const bool groups_first = (schedule.dims[0].set() & reduction.kept) != 0;

    Placement placement{ledger_.allocate(f32, groups * parts * field_count(reduction.combiner)), 0,
                        dense_strides(shape)};
    for (std::int64_t& stride : placement.strides) stride *= groups_first ? 1 : parts;
    reduction.partials = {.first = placement.access(fusion.reduction_indices[r], shape, fusion.kernel.axes),
                          .part_stride = groups_first ? groups : 1,
                          .field_stride = groups * parts};
    placement.strides.push_back(reduction.partials.part_stride);
    ledger_.defer({fusion.reduction_nodes[r], std::move(placement), parts, groups * parts});
  }

  void copy_back(const Sink& sink, const Placement& destination) {
    const ir::Shape& shape = graph_[sink.node].shape;
    const Domain domain(shape);
    Kernel kernel;
    kernel.axes = domain.axes();
    const ValueId value = kernel.add(Load{sink.placement.access(domain.index(), shape, kernel.axes)});
    kernel.stores.push_back({destination.access(domain.index(), shape, kernel.axes), value});
    launch_helper(std::move(kernel), "update in place", "the old values are read until now");
  }

  void launch_helper(Kernel kernel, std::string what, std::string why) {
    LaunchInfo info;
    info.operators = {std::move(what)};
    info.cuts = {std::move(why)};
    std::vector<Schedule> ranked = rank(kernel);
    launch(std::move(kernel), std::move(ranked), std::move(info));
  }

  void launch(Kernel kernel, std::vector<Schedule> ranked, LaunchInfo info) {
    if (ranked.empty()) throw UnsupportedError("a tensor is too large for one launch");
    for (const Schedule& candidate : ranked) info.alternatives.push_back(candidate.name);
    ScheduledKernel scheduled{std::move(kernel), std::move(ranked.front()), std::nullopt, {}};
    place_mail(scheduled);
    if (scheduled.schedule.product) repack_factors(scheduled);
    repack_loads(scheduled);
    follow_previous(scheduled, info);
    plan_.steps.emplace_back(make_launch(std::move(scheduled), std::move(info)));
  }

  /// Overlaps a launch with the one before it, and starts it on the data that this one touched last.
  void follow_previous(ScheduledKernel& scheduled, LaunchInfo& info) {
    Schedule& schedule = scheduled.schedule;
    if (2 * scheduled.kernel.accessed_bytes() > options_.target.l2_bytes) {
      schedule.backwards = l2_holds_end_ && !schedule.product;
      l2_holds_end_ = !schedule.backwards;
    }
    const Launch* previous = plan_.steps.empty() ? nullptr : std::get_if<Launch>(&plan_.steps.back());
    info.overlaps_previous = previous != nullptr && !scheduled.mail && options_.target.arch >= 90;
    if (!info.overlaps_previous || !schedule.product) return;
    for (FactorSchedule* factor : {&schedule.product->a, &schedule.product->b}) {
      factor->ready_early =
          !factor->im2col && ledger_.buffers()[factor->access.array.buffer].kind == Buffer::Kind::input;
    }
  }

  void place_mail(ScheduledKernel& scheduled) {
    const Schedule& schedule = scheduled.schedule;
    std::int64_t mailboxes = 0;
    for (std::size_t r = 0; r < schedule.scopes.size(); ++r) {
      scheduled.mail_offsets.push_back(mailboxes);
      if (schedule.scopes[r] != Scope::grid) continue;
      const MergeShape shape = merge_shape(schedule, scheduled.kernel.reductions[r]);
      mailboxes += product_over(schedule, kAllAxes, &Tiling::blocks) / shape.blocks * (shape.blocks + 1) * shape.groups;
    }

    if (mailboxes == 0) return;
    scheduled.mail = ledger_.allocate(f32, mailboxes * kMailBytes / size_of(f32)).buffer;
    plan_.steps.emplace_back(Zero{*scheduled.mail});
  }

  void repack_factors(ScheduledKernel& scheduled) {
    ProductSchedule& product = scheduled.schedule.product.value();
    for (FactorSchedule* factor : {&product.a, &product.b}) {
      if (!factor->repacked) continue;
      const Array copy =
          ledger_.allocate(factor->access.array.dtype, repacked_elements(scheduled.kernel, product, *factor));
      launch_helper(repack(scheduled.kernel, product, *factor, copy),
                    factor->planes == 2 ? "split operand" : "repack operand",
                    factor->planes == 2 ? "tensor cores take this float32 operand from memory in two parts"
                                        : "TMA needs this operand in aligned rows");
    }
  }

  void repack_loads(ScheduledKernel& scheduled) {
    Kernel& kernel = scheduled.kernel;
    for (const ValueId load : scheduled.schedule.repacked_loads) {
      const Array shape = repacked_array(kernel, load);
      const Array copy = ledger_.allocate(shape.dtype, shape.elements);
      launch_helper(repack(kernel, load, scheduled.schedule.dims[0], copy), "repack operand",
                    "neighbouring threads need neighbouring elements of this operand");
    }
  }

  const ir::Graph& graph_;
  const Options& options_;
  const Statistics statistics_;
  Ledger ledger_;
  Plan plan_;
  bool l2_holds_end_ = false;
  std::map<std::vector<ir::NodeId>, SumOrder> sum_orders_;  // by a product's operands
  bool repeats_agree_ = true;
};

}  // namespace

std::optional<Plan> partition(const ir::Graph& graph, const Options& options, Statistics statistics) {
  return Partitioner(graph, options, statistics).run();
}

}  // namespace fusechain::plan
