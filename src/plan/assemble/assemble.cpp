#include "plan/assemble/assemble.hpp"

#include <algorithm>

#include <fusechain/error.hpp>

#include "plan/schedule/gpus.hpp"
#include "plan/schedule/stream/stream.hpp"

namespace fusechain::plan {
namespace {

constexpr int kMailBytes = 16;

class Assembler {
 public:
  Assembler(Plan& plan, Ranker& ranker) : plan_(plan), ranker_(ranker), target_(ranker.options.target) {}

  void launch(Part part) {
    if (!part.ranking.best) throw UnsupportedError("a tensor is too large for one launch");
    LaunchInfo info;
    info.operators = std::move(part.operators);
    info.cuts = std::move(part.cuts);
    info.passed_over = std::move(part.ranking.passed_over);
    ScheduledKernel scheduled{std::move(part.kernel), std::move(*part.ranking.best), std::nullopt, {}};
    const bool prepares = runs_once(scheduled.kernel);
    std::vector<Step>& steps = prepares ? plan_.preparation : plan_.steps;
    place_mail(scheduled, steps);
    if (scheduled.schedule.product() != nullptr) repack_factors(scheduled);
    if (scheduled.schedule.stream() != nullptr) repack_loads(scheduled);
    if (!prepares) follow_previous(scheduled, info);
    Launch launch = make_launch(std::move(scheduled), std::move(info));
    launch.alternatives = std::move(part.ranking.names);
    if (prepares) keep_results(launch);
    steps.emplace_back(std::move(launch));
  }

 private:
  Array allocate(DType dtype, const Size& elements) { return add_workspace_buffer(plan_.buffers, dtype, elements); }

  [[nodiscard]] bool is_constant(const Access& access) const {
    return std::ranges::all_of(access.all_pieces(), [&](const Segment& piece) {
      const Buffer::Kind kind = plan_.buffers[piece.array.buffer].kind;
      return kind == Buffer::Kind::derived || (kind == Buffer::Kind::input && piece.array.is_constant);
    });
  }

  /// Whether it makes intermediates from constants, and from nothing that a launch supplies.
  [[nodiscard]] bool runs_once(const Kernel& kernel) const {
    bool reads_constants = kernel.has_main_loop();
    if (!std::ranges::all_of(kernel.factors(), [&](const Access* factor) { return is_constant(*factor); }))
      return false;
    for (const Value* value : kernel.all_values()) {
      const auto* load = value->as<Load>();
      if (load != nullptr ? !is_constant(load->access) : value->as<Scalar>() != nullptr) return false;
      reads_constants |= load != nullptr;
    }
    const auto is_intermediate = [&](const Store& store) {
      const Buffer& buffer = plan_.buffers[store.access.array.buffer];
      return buffer.kind == Buffer::Kind::workspace && !buffer.is_overwritten;
    };
    return reads_constants && std::ranges::all_of(kernel.stores, is_intermediate) && kernel.variables().empty();
  }

  void keep_results(const Launch& launch) {
    for (const Argument& argument : launch.arguments) {
      Buffer::Kind& kind = plan_.buffers[buffer_of(argument).value()].kind;
      if (kind == Buffer::Kind::workspace) kind = Buffer::Kind::derived;
    }
  }

  void launch_helper(const Kernel& kernel, const char* what, const char* why) {
    launch({kernel, ranker_.rank(kernel), {what}, {why}});
  }

  /// Overlaps a launch with the one before it, and starts it on the data that this one touched last.
  void follow_previous(ScheduledKernel& scheduled, LaunchInfo& info) {
    Schedule& schedule = scheduled.schedule;
    if (2 * scheduled.kernel.accessed_bytes() > target_.l2_bytes) {
      const bool backwards = l2_holds_end_ && schedule.stream() != nullptr;
      if (backwards) schedule.stream()->backwards = true;
      l2_holds_end_ = !backwards;
    }
    const Launch* previous = plan_.steps.empty() ? nullptr : std::get_if<Launch>(&plan_.steps.back());
    info.overlaps_previous = previous != nullptr && !scheduled.mail && gpu_of(target_.arch).overlaps_launches;
    if (!info.overlaps_previous || !schedule.product()) return;
    for (FactorSchedule* factor : {&schedule.product()->a, &schedule.product()->b}) {
      if (!factor->boxes || factor->boxes->im2col) continue;
      // This launch's blocks start one by one, as the launch before makes room.
      if (factor->boxes->needs_joint_start) factor->boxes->read_once = false;
      const auto is_ready = [&](const Access& access) {
        const Buffer& buffer = plan_.buffers[access.array.buffer];
        return (buffer.kind == Buffer::Kind::input && !buffer.is_overwritten) || is_constant(access);
      };
      factor->boxes->ready_early =
          is_ready(factor->access) &&
          (factor->siblings == 1 || std::ranges::all_of(scheduled.kernel.product.value().siblings, is_ready));
    }
  }

  void place_mail(ScheduledKernel& scheduled, std::vector<Step>& steps) {
    const Schedule& schedule = scheduled.schedule;
    std::int64_t mailboxes = 0;
    for (std::size_t r = 0; r < schedule.scopes.size(); ++r) {
      scheduled.mail_offsets.push_back(mailboxes);
      if (schedule.scopes[r] != Scope::grid) continue;
      const MergeShape shape = merge_shape(schedule, scheduled.kernel.reductions[r]);
      const bool is_scan = scheduled.kernel.reductions[r].is_scan();
      const std::int64_t rows =
          is_scan ? shape.blocks * product_over(schedule, kAllAxes, &Tiling::steps) : shape.blocks + 1;
      mailboxes += product_over(schedule, kAllAxes, &Tiling::blocks) / shape.blocks * rows * shape.groups;
    }

    if (mailboxes == 0) return;
    scheduled.mail = allocate(f32, mailboxes * kMailBytes / size_of(f32)).buffer;
    steps.emplace_back(Zero{*scheduled.mail});
  }

  void repack_factors(ScheduledKernel& scheduled) {
    ProductSchedule& product = *scheduled.schedule.product();
    for (FactorSchedule* factor : {&product.a, &product.b}) {
      if (!factor->repacked) continue;
      const Array copy = allocate(factor->access.array.dtype, repacked_elements(scheduled.kernel, product, *factor));
      launch_helper(repack(scheduled.kernel, product, *factor, copy),
                    factor->planes == 2 ? "split operand" : "repack operand",
                    factor->planes == 2 ? "tensor cores take this float32 operand from memory in two parts"
                                        : "TMA needs this operand in aligned rows");
    }
  }

  void repack_loads(ScheduledKernel& scheduled) {
    Kernel& kernel = scheduled.kernel;
    for (const ValueId load : scheduled.schedule.stream()->repacked_loads) {
      const Array shape = repacked_array(kernel, load);
      const Array copy = allocate(shape.dtype, shape.elements);
      launch_helper(repack(kernel, load, scheduled.schedule.dims[0], copy), "repack operand",
                    "neighbouring threads need neighbouring elements of this operand");
    }
  }

  Plan& plan_;
  Ranker& ranker_;
  const Target& target_;
  bool l2_holds_end_ = false;
};

}  // namespace

Plan assemble(const ir::Graph& graph, Partition partition, Ranker& ranker) {
  Plan plan;
  plan.buffers = std::move(partition.buffers);
  Assembler assembler(plan, ranker);
  for (Part& part : partition.parts) assembler.launch(std::move(part));
  find_in_place_pairs(graph, plan);
  borrow_outputs(plan);
  lay_out_workspace(plan);
  return plan;
}

double estimated_microseconds(const Plan& plan, const Target& target) {
  double total = 0;
  for (const Launch* launch : launches_in(plan.steps)) {
    const Schedule& schedule = launch->kernel->schedule;
    total += schedule.microseconds - schedule.other_launch_microseconds + launch_microseconds(target);
  }
  return total;
}

}  // namespace fusechain::plan
