#include "codegen/stages.hpp"

#include <algorithm>
#include <bit>

#include "plan/schedule/dimensions.hpp"

namespace fusechain::codegen {
namespace {

using plan::ValueId;

// Of a parameter that waits in registers during an exchange.
constexpr int kMostEarlySlots = 4;

std::string statistic_type(const plan::Kernel& kernel, std::size_t r) {
  const plan::Reduction& reduction = kernel.reductions[r];
  return fmt::format("{}<L, {}, {}>", reduction.is_scan() ? "Scan" : "Statistic", combiner_type(reduction),
                     group_struct(r));
}

std::string mailboxes(const plan::ScheduledKernel& scheduled, const Parameters& parameters, std::size_t r) {
  const std::string& all = parameters.pointers.at(scheduled.mail.value());
  return scheduled.mail_offsets[r] == 0 ? all : fmt::format("{} + {}", all, scheduled.mail_offsets[r]);
}

std::string resident_type(const plan::ScheduledKernel& scheduled, ValueId load) {
  return fmt::format("Resident<L, {}, {}>", load_struct(scheduled.kernel, load),
                     scheduled.schedule.resident_offsets.at(load));
}

/// Writes each value where it is first needed. One that varies over the stepped dimension is written again in each
/// stage's loop; any other is written once, outside the loops.
class StageWriter {
 public:
  StageWriter(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters)
      : out_(out), scheduled_(scheduled), parameters_(parameters) {
    if (const plan::Dimension* stepped = plan::stepped_dimension(schedule_)) looped_ = stepped->set();
  }

  void write() {
    start_loads(std::nullopt);
    if (schedule_.product()) start_parameters();
    if (schedule_.stream() && plan::slice_count(schedule_) > 1) prefetch_next_slice();
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      if (!kernel_.reductions[r].is_scan()) continue;
      const bool has_mail = schedule_.scopes[r] == plan::Scope::grid;
      out_.line("{} scan{}(tile{});", statistic_type(kernel_, r), r,
                has_mail ? ", " + mailboxes(scheduled_, parameters_, r) : "");
    }
    for (int stage = 0; stage < kernel_.stage_count(); ++stage) write_stage(stage);
  }

 private:
  [[nodiscard]] bool is_looped(plan::AxisSet axes) const { return (axes & looped_) != 0; }
  [[nodiscard]] bool is_looped(ValueId id) const { return is_looped(kernel_.values[id].varies); }
  [[nodiscard]] std::string pointer(const plan::Access& access) const { return data_of(parameters_, access); }
  /// A load that needs no other value, and so can start at any time.
  [[nodiscard]] const plan::Load* direct_load(ValueId id) const {
    return kernel_.values[id].operands.empty() ? kernel_.values[id].as<plan::Load>() : nullptr;
  }

  /// Whether the reduction is an exchange among the blocks of the grid, which spend most of it waiting.
  [[nodiscard]] bool waits(std::size_t r) const {
    return schedule_.scopes[r] == plan::Scope::grid && !kernel_.reductions[r].is_scan();
  }
  /// A scan is a value like any other, so no stage ends with it.
  [[nodiscard]] bool ends(std::size_t r, int stage) const {
    return kernel_.reductions[r].stage == stage && !kernel_.reductions[r].is_scan();
  }

  /// The last stage that waits before the value is needed.
  [[nodiscard]] std::optional<int> last_wait(ValueId id) const {
    std::optional<int> last;
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      const int stage = kernel_.reductions[r].stage;
      if (waits(r) && stage < std::countr_zero(stages_[id])) last = std::max(last.value_or(stage), stage);
    }
    return last;
  }

  /// Parameters, and a product's large loads, travel during the last wait before their use. Other large loads go first,
  /// so that latencies overlap.
  void start_loads(std::optional<int> waiting_stage) {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      const plan::Load* load = direct_load(id);
      if (load == nullptr) continue;
      if (plan::is_bulk(kernel_, load->access)) {
        if ((schedule_.product() ? last_wait(id) : std::nullopt) == waiting_stage) start_bulk_load(id, load->access);
      } else if (waiting_stage && last_wait(id) == waiting_stage && !is_looped(id)) {
        if (plan::product_over(schedule_, load->access.varies(), &plan::Tiling::slots) <= kMostEarlySlots)
          values_.write(id);
      }
    }
  }

  void start_bulk_load(ValueId id, const plan::Access& access) {
    if (!schedule_.resident_offsets.contains(id)) {
      if (!is_looped(id)) values_.write(id);
    } else if (schedule_.replaces()) {
      out_.line("held{}.resume(tile);", id);
    } else {
      out_.line("const {} held{}(tile, {});", resident_type(scheduled_, id), id, pointer(access));
    }
  }

  /// The first stage's small loads travel while the staged tile is read.
  void start_parameters() {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Load>() != nullptr && !is_looped(id) && (stages_[id] & 1) != 0) values_.write(id);
    }
    // Taking unstaged sums frees the last places in the rings, which the other crew may need to reach an exchange.
    for (ValueId id = 0; schedule_.is_unstaged() && id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Accumulator>() != nullptr) values_.write(id);
    }
  }

  void write_stage(int stage) {
    values_.start_stage(stage);
    bool has_loop = false;
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      const plan::Reduction& reduction = kernel_.reductions[r];
      if (!ends(r, stage)) continue;
      if (!is_carried(schedule_, reduction)) out_.line("{} statistic{};", statistic_type(kernel_, r), r);
      has_loop |= is_looped(reduction.reduced);
    }
    for (const plan::Store& store : kernel_.stores) {
      has_loop |= kernel_.stage_of(store) == stage && is_looped(store.access.varies());
    }
    if (has_loop) write_loop(stage);

    write_sinks(stage, false);
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      if (!ends(r, stage) || !waits(r)) continue;
      out_.line("statistic{}.post(tile, {});", r, mailboxes(scheduled_, parameters_, r));
    }
    start_loads(stage);
    if (stage == 0 && schedule_.stream() && schedule_.stream()->prefetched_steps > 0) prefetch_next();
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      if (ends(r, stage)) write_merge(r);
    }
  }

  [[nodiscard]] std::string_view loop_of(int stage) const {
    std::uint32_t reading = 0;
    for (const auto& [id, offset] : schedule_.resident_offsets) reading |= stages_[id];
    // Unrolled, a product's steps send for all their parameters at once.
    if ((reading >> stage & 1) == 0)
      return schedule_.product() && reading != 0 ? "for_each_held_step" : "for_each_step";
    return std::countr_zero(reading) == stage || kernel_.has_scan() ? "for_each_held_step" : "for_each_held_step_again";
  }

  void prefetch_next() {
    for (const auto& [id, offset] : schedule_.resident_offsets) {
      out_.line("prefetch_next<{}, {}>(tile, {});", load_struct(kernel_, id), schedule_.stream()->prefetched_steps,
                pointer(kernel_.values[id].as<plan::Load>()->access));
    }
  }

  void prefetch_next_slice() {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      const plan::Load* load = direct_load(id);
      if (load != nullptr && plan::is_bulk(kernel_, load->access))
        out_.line("prefetch_next<{}, 1>(tile, {});", load_struct(kernel_, id), pointer(load->access));
    }
  }

  void write_loop(int stage) {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (values_.is_fragment(id) && !is_looped(id) && (stages_[id] >> stage & 1) != 0) values_.write(id);
    }
    out_.open(fmt::format("tile.{}([&](auto chunk)", loop_of(stage)));
    values_.enter_loop();
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Load>() != nullptr && (stages_[id] >> stage & 1) != 0) values_.write(id);
    }
    if (kernel_.has_scan()) prefetch_next_step(stage);
    write_sinks(stage, true);
    values_.leave_loop();
    out_.close(");");
  }

  /// Memory would otherwise be idle while a scan's threads wait for each other.
  void prefetch_next_step(int stage) {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      const plan::Load* load = direct_load(id);
      if (load == nullptr || std::countr_zero(stages_[id]) != stage || !is_looped(id)) continue;
      if (plan::is_bulk(kernel_, load->access) && !schedule_.resident_offsets.contains(id))
        out_.line("prefetch_next_step<{}>(chunk, {});", load_struct(kernel_, id), pointer(load->access));
    }
  }

  void write_sinks(int stage, bool looped) {
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      const plan::Reduction& reduction = kernel_.reductions[r];
      if (!ends(r, stage) || is_looped(reduction.reduced) != looped) continue;
      std::vector<std::string> operands;
      for (const ValueId operand : reduction.operands) operands.push_back(values_.write(operand));
      out_.line("statistic{}.add{}({}, {});", r, reduction.of_partials ? "_partials" : "", values_.chunk(),
                join(operands, ", "));
    }
    // An output may lie over an input, so every value is read before any is stored.
    std::vector<std::pair<std::size_t, std::string>> stores;
    for (std::size_t s = 0; s < kernel_.stores.size(); ++s) {
      const plan::Store& store = kernel_.stores[s];
      if (kernel_.stage_of(store) != stage || is_looped(store.access.varies()) != looped) continue;
      stores.emplace_back(s, stored_arguments(store));
    }
    for (const auto& [s, arguments] : stores) {
      out_.line("{}<{}>({}, {});", schedule_.turned_stores.contains(static_cast<int>(s)) ? "store_turned" : "store",
                store_struct(s), values_.chunk(), arguments);
    }
  }

  std::string stored_arguments(const plan::Store& store) {
    const std::string data = values_.data(store.access, store.added);
    return fmt::format("{}, {}", data, values_.write(store.value));
  }

  void write_merge(std::size_t r) {
    const plan::Reduction& reduction = kernel_.reductions[r];
    const std::string mail = waits(r) ? ", " + mailboxes(scheduled_, parameters_, r) : "";
    if (is_carried(schedule_, reduction)) out_.open("if (!tile.has_next)");
    out_.line("statistic{}.{}(tile{});", r, waits(r) ? "collect" : "merge", mail);
    if (reduction.is_split)
      out_.line("statistic{}.store_partials<{}>(tile, {});", r, partials_struct(r), pointer(reduction.partials.first));
    if (is_carried(schedule_, reduction)) out_.close();
  }

  Writer& out_;
  const plan::ScheduledKernel& scheduled_;
  const plan::Kernel& kernel_ = scheduled_.kernel;
  const plan::Schedule& schedule_ = scheduled_.schedule;
  const Parameters& parameters_;
  const std::vector<std::uint32_t> stages_ = kernel_.stages_using();
  plan::AxisSet looped_ = 0;
  ValueWriter values_ = ValueWriter(out_, kernel_, schedule_, parameters_);
};

}  // namespace

std::string store_struct(std::size_t store) { return fmt::format("Store{}", store); }
std::string group_struct(std::size_t reduction) { return fmt::format("Group{}", reduction); }
std::string partials_struct(std::size_t reduction) { return fmt::format("Partials{}", reduction); }

void write_prefetches(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  const plan::Kernel& kernel = scheduled.kernel;
  const plan::Dimension* stepped = plan::stepped_dimension(scheduled.schedule);
  for (std::size_t r = 0; r < kernel.reductions.size(); ++r) {
    if (scheduled.schedule.scopes[r] != plan::Scope::grid) continue;
    out.line("{}::prefetch(tile, {});", statistic_type(kernel, r), mailboxes(scheduled, parameters, r));
  }
  for (ValueId id = 0; id < std::ssize(kernel.values); ++id) {
    const auto* load = kernel.values[id].as<plan::Load>();
    if (load == nullptr) continue;
    // A small load is worth it in a loop, or if no earlier tile has fetched it. A convolution's are in L1 already.
    const bool is_in_loop = stepped != nullptr && (load->access.varies() & stepped->set()) != 0;
    const bool is_awaited =
        (is_in_loop || scheduled.schedule.product()->starts_cold) && !scheduled.schedule.product()->patch();
    if (!is_awaited && !plan::is_bulk(kernel, load->access)) continue;
    out.line("prefetch<{}>(tile, {});", load_struct(kernel, id), data_of(parameters, load->access));
  }
}

void write_lasting_state(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  for (std::size_t r = 0; r < scheduled.kernel.reductions.size(); ++r) {
    if (is_carried(scheduled.schedule, scheduled.kernel.reductions[r]))
      out.line("{} statistic{};", statistic_type(scheduled.kernel, r), r);
  }
  if (!scheduled.schedule.replaces()) return;
  for (const auto& [id, offset] : scheduled.schedule.resident_offsets) {
    out.line("{} held{}({});", resident_type(scheduled, id), id,
             data_of(parameters, scheduled.kernel.values[id].as<plan::Load>()->access));
  }
}

void write_stages(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  StageWriter(out, scheduled, parameters).write();
}

}  // namespace fusechain::codegen
