#include "codegen/stages.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "plan/schedule/dimensions.hpp"

namespace fusechain::codegen {
namespace {

using plan::ValueId;

// Past this, a nested expression is harder to read than a named value.
constexpr int kMaxNesting = 5;
// Of a parameter that waits in registers during an exchange.
constexpr int kMostEarlySlots = 4;

std::string combiner_type(const plan::Reduction& reduction) {
  const std::string_view name = device_type(reduction.combiner);
  return field_count(reduction.combiner) > 1 ? std::string(name)
                                             : fmt::format("{}<{}>", name, storage_type(reduction.type));
}

/// What a load or store takes for its memory, but for the offsets of an indirect one.
std::string data_of(const Parameters& parameters, const plan::Access& access) {
  std::vector<std::string> pointers;
  for (const plan::Segment& piece : access.all_pieces()) pointers.push_back(parameters.pointers.at(piece.array.buffer));
  return pointers.size() == 1 ? pointers[0] : fmt::format("pieces({})", join(pointers, ", "));
}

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

bool replaces(const plan::Schedule& schedule) { return schedule.stream() != nullptr && schedule.stream()->replaces; }

/// Writes each value where it is first needed. One that varies over the stepped dimension is written again in each
/// stage's loop; any other is written once, outside the loops.
class StageWriter {
 public:
  StageWriter(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters)
      : out_(out), scheduled_(scheduled), parameters_(parameters) {
    if (const plan::Dimension* stepped = plan::stepped_dimension(schedule_)) looped_ = stepped->set();
    choose_inlined();
  }

  void write() {
    start_loads(std::nullopt);
    if (schedule_.product()) start_parameters();
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      if (!kernel_.reductions[r].is_scan()) continue;
      const bool has_mail = schedule_.scopes[r] == plan::Scope::grid;
      out_.line("{} scan{}(tile{});", statistic_type(kernel_, r), r,
                has_mail ? ", " + mailboxes(scheduled_, parameters_, r) : "");
    }
    for (stage_ = 0; stage_ < kernel_.stage_count(); ++stage_) write_stage(stage_);
  }

 private:
  /// A scalar expression.
  struct Expression {
    std::string text;
    bool is_operator = false;
  };

  [[nodiscard]] bool is_looped(plan::AxisSet axes) const { return (axes & looped_) != 0; }
  [[nodiscard]] bool is_looped(ValueId id) const { return is_looped(kernel_.values[id].varies); }
  [[nodiscard]] bool is_number(ValueId id) const {
    const plan::Value& value = kernel_.values[id];
    return value.as<plan::Literal>() != nullptr || value.as<plan::Scalar>() != nullptr ||
           value.as<plan::Count>() != nullptr;
  }
  [[nodiscard]] static bool is_function(const plan::Value& value) {
    return value.as<plan::Apply>() != nullptr || value.as<plan::SplitWord>() != nullptr;
  }
  [[nodiscard]] std::string pointer(const plan::Access& access) const { return data_of(parameters_, access); }
  /// A load that needs no other value, and so can start at any time.
  [[nodiscard]] const plan::Load* direct_load(ValueId id) const {
    return kernel_.values[id].operands.empty() ? kernel_.values[id].as<plan::Load>() : nullptr;
  }

  /// A function with one user, which varies over no more than it does, becomes part of that user's expression.
  void choose_inlined() {
    std::vector<int> uses(kernel_.values.size());
    for (const plan::Value& value : kernel_.values) {
      for (const ValueId operand : value.operands) {
        uses[operand] += is_function(value) && value.varies == kernel_.values[operand].varies ? 1 : 2;
      }
    }
    for (const plan::Store& store : kernel_.stores) {
      for (const ValueId id : {store.value, store.added.value_or(store.value)}) uses[id] += 2;
    }
    for (const plan::Reduction& reduction : kernel_.reductions) {
      for (const ValueId operand : reduction.operands) uses[operand] += 2;
    }
    std::vector<int> nesting(kernel_.values.size());
    for (std::size_t id = 0; id < kernel_.values.size(); ++id) {
      int depth = 1;
      for (const ValueId operand : kernel_.values[id].operands) depth = std::max(depth, nesting[operand] + 1);
      inlined_.push_back(is_function(kernel_.values[id]) && uses[id] == 1 && depth < kMaxNesting);
      nesting[id] = inlined_.back() ? depth : 0;
    }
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
          write_value(id);
      }
    }
  }

  void start_bulk_load(ValueId id, const plan::Access& access) {
    if (!schedule_.resident_offsets.contains(id)) {
      if (!is_looped(id)) write_value(id);
    } else if (replaces(schedule_)) {
      out_.line("held{}.resume(tile);", id);
    } else {
      out_.line("const {} held{}(tile, {});", resident_type(scheduled_, id), id, pointer(access));
    }
  }

  /// The first stage's small loads travel while the staged tile is read.
  void start_parameters() {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Load>() != nullptr && !is_looped(id) && (stages_[id] & 1) != 0) write_value(id);
    }
    // Taking unstaged sums frees the last places in the rings, which the other crew may need to reach an exchange.
    for (ValueId id = 0; schedule_.is_unstaged() && id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Accumulator>() != nullptr) write_value(id);
    }
  }

  void write_stage(int stage) {
    bool has_loop = false;
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) {
      const plan::Reduction& reduction = kernel_.reductions[r];
      if (!ends(r, stage)) continue;
      out_.line("{} statistic{};", statistic_type(kernel_, r), r);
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

  void write_loop(int stage) {
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      const bool is_fragment = !inlined_[id] && !is_number(id);
      if (is_fragment && !is_looped(id) && (stages_[id] >> stage & 1) != 0) write_value(id);
    }
    out_.open(fmt::format("tile.{}([&](auto chunk)", loop_of(stage)));
    chunk_ = "chunk";
    const std::vector<bool> outside = written_;
    for (ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (kernel_.values[id].as<plan::Load>() != nullptr && (stages_[id] >> stage & 1) != 0) write_value(id);
    }
    if (kernel_.has_scan()) prefetch_next_step(stage);
    write_sinks(stage, true);
    written_ = outside;
    chunk_ = "tile";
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
      for (const ValueId operand : reduction.operands) operands.push_back(write_value(operand));
      out_.line("statistic{}.add{}({}, {});", r, reduction.of_partials ? "_partials" : "", chunk_,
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
                store_struct(s), chunk_, arguments);
    }
  }

  std::string stored_arguments(const plan::Store& store) {
    const std::string data = store.added ? indirect(store.access, *store.added) : pointer(store.access);
    return fmt::format("{}, {}", data, write_value(store.value));
  }

  std::string indirect(const plan::Access& access, ValueId offsets) {
    return fmt::format("indirect({}, {})", pointer(access), write_value(offsets));
  }

  void write_merge(std::size_t r) {
    const plan::Reduction& reduction = kernel_.reductions[r];
    const std::string mail = waits(r) ? ", " + mailboxes(scheduled_, parameters_, r) : "";
    out_.line("statistic{}.{}(tile{});", r, waits(r) ? "collect" : "merge", mail);
    if (!reduction.is_split) return;
    out_.line("statistic{}.store_partials<{}>(tile, {});", r, partials_struct(r), pointer(reduction.partials.first));
  }

  /// Makes the value available as a fragment, and returns that fragment's name.
  std::string write_value(ValueId id) {
    if (!written_[id]) {
      const std::string definition = definition_of(id);
      out_.line("const auto v{} = {};", id, definition);
      written_[id] = true;
    }
    return fmt::format("v{}", id);
  }

  std::string definition_of(ValueId id) {
    const plan::Value& value = kernel_.values[id];
    if (const auto* load = value.as<plan::Load>()) {
      if (schedule_.resident_offsets.contains(id)) {
        const bool is_last_read = stages_[id] >> (stage_ + 1) == 0;
        return fmt::format("held{}.{}", id, replaces(schedule_) && is_last_read ? "replace(chunk, tile)" : "at(chunk)");
      }
      return fmt::format("load<{}>({}, {})", load_struct(kernel_, id), chunk_,
                         value.operands.empty() ? pointer(load->access) : indirect(load->access, value.operands[0]));
    }
    if (value.as<plan::Accumulator>() != nullptr) return fmt::format("tile.product({})", chunk_);
    if (const auto* result = value.as<plan::Result>()) {
      const std::string combiner = combiner_type(kernel_.reductions[result->reduction]);
      return fmt::format("statistic{}.get<&{}::{}>()", result->reduction, combiner, ir::to_string(result->statistic));
    }
    if (const auto* prefix = value.as<plan::Prefix>()) {
      return fmt::format("scan{}.next<&{}::{}>({}, {})", prefix->reduction,
                         combiner_type(kernel_.reductions[prefix->reduction]), ir::to_string(prefix->statistic), chunk_,
                         write_value(value.operands[0]));
    }
    if (const auto* pad = value.as<plan::Pad>()) {
      return fmt::format("pad<{}>({}, {}, {})", value_struct(kernel_, id), chunk_, write_value(value.operands[0]),
                         literal_text(pad->fill));
    }
    if (value.as<plan::Position>() != nullptr)
      return fmt::format("positions<{}>({})", value_struct(kernel_, id), chunk_);
    if (value.as<plan::Confine>() != nullptr)
      return fmt::format("confine<{}>({}, {})", value_struct(kernel_, id), chunk_, write_value(value.operands[0]));
    if (value.as<plan::Draw>() != nullptr) {
      const std::string seed = write_value(value.operands[0]);
      return fmt::format("draw<{}>({}, {}, {})", value_struct(kernel_, id), chunk_, seed,
                         write_value(value.operands[1]));
    }
    std::vector<ValueId> fragments;
    const std::string body = expression_of(id, fragments).text;
    if (fragments.empty()) return fmt::format("uniform<L>({})", body);
    std::vector<std::string> names;
    std::vector<std::string> declarations;
    for (const ValueId fragment : fragments) {
      names.push_back(write_value(fragment));
      declarations.push_back(fmt::format("{} x{}", storage_type(kernel_.values[fragment].type), fragment));
    }
    return fmt::format("map([{}]({}) {{ return {}; }}, {})", parameters_.scalars.empty() ? "" : "&",
                       join(declarations, ", "), body, join(names, ", "));
  }

  Expression expression_of(ValueId id, std::vector<ValueId>& fragments) const {
    const plan::Value& value = kernel_.values[id];
    if (const auto* scalar = value.as<plan::Scalar>()) return {parameters_.scalars.at(scalar->slot)};
    if (const auto* count = value.as<plan::Count>())
      return {fmt::format("static_cast<float>({})", size_text(count->size))};
    if (const auto* literal = value.as<plan::Literal>()) {
      const std::string text = literal_text(*literal);
      return {text, text.starts_with('-')};
    }

    const auto* apply = value.as<plan::Apply>();
    const std::string_view pattern = apply != nullptr                     ? ir::row_of(apply->function).cuda
                                     : value.as<plan::SplitWord>()->cross ? "split_cross({0})"
                                                                          : "split_high({0})";
    const bool is_operator = !pattern.ends_with(')');  // then it needs parentheses inside another operator
    std::array<std::string, 3> operands;
    for (std::size_t i = 0; i < value.operands.size(); ++i) {
      const ValueId operand = value.operands[i];
      if (inlined_[operand] || is_number(operand)) {
        const Expression inner = expression_of(operand, fragments);
        operands[i] = is_operator && inner.is_operator ? "(" + inner.text + ")" : inner.text;
      } else {
        operands[i] = fmt::format("x{}", operand);
        if (std::ranges::find(fragments, operand) == fragments.end()) fragments.push_back(operand);
      }
    }
    return {fmt::format(fmt::runtime(pattern), operands[0], operands[1], operands[2],
                        fmt::arg("type", storage_type(apply != nullptr ? apply->dtype : f32))),
            is_operator};
  }

  Writer& out_;
  const plan::ScheduledKernel& scheduled_;
  const plan::Kernel& kernel_ = scheduled_.kernel;
  const plan::Schedule& schedule_ = scheduled_.schedule;
  const Parameters& parameters_;
  const std::vector<std::uint32_t> stages_ = kernel_.stages_using();
  plan::AxisSet looped_ = 0;
  std::vector<bool> inlined_;
  std::vector<bool> written_ = std::vector<bool>(kernel_.values.size());
  std::string_view chunk_ = "tile";
  int stage_ = 0;
};

}  // namespace

std::string load_struct(const plan::Kernel& kernel, ValueId load) {
  const auto is_load = [](const plan::Value& value) { return value.as<plan::Load>() != nullptr; };
  return fmt::format("Load{}", std::count_if(kernel.values.begin(), kernel.values.begin() + load, is_load));
}
std::string value_struct(const plan::Kernel& kernel, ValueId value) {
  const plan::Value& definition = kernel.values[value];
  const char* kind = definition.as<plan::Pad>() != nullptr        ? "Unpadded"
                     : definition.as<plan::Position>() != nullptr ? "Position"
                     : definition.as<plan::Confine>() != nullptr  ? "Index"
                                                                  : "Numbers";
  return fmt::format("{}{}", kind, value);
}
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
    // Of the small loads, only those in a loop are waited for often enough, and a convolution's are in L1 already.
    const bool is_awaited =
        stepped != nullptr && (load->access.varies() & stepped->set()) != 0 && !scheduled.schedule.product()->patch();
    if (!is_awaited && !plan::is_bulk(kernel, load->access)) continue;
    out.line("prefetch<{}>(tile, {});", load_struct(kernel, id), data_of(parameters, load->access));
  }
}

void write_lasting_inputs(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  if (!replaces(scheduled.schedule)) return;
  for (const auto& [id, offset] : scheduled.schedule.resident_offsets) {
    out.line("{} held{}({});", resident_type(scheduled, id), id,
             data_of(parameters, scheduled.kernel.values[id].as<plan::Load>()->access));
  }
}

void write_stages(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  StageWriter(out, scheduled, parameters).write();
}

}  // namespace fusechain::codegen
