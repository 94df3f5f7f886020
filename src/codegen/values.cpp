#include "codegen/values.hpp"

#include <algorithm>
#include <array>

namespace fusechain::codegen {
namespace {

using plan::ValueId;

// Past this, a nested expression is harder to read than a named value.
constexpr int kMaxNesting = 5;

bool is_number(const plan::Value& value) {
  return value.as<plan::Literal>() != nullptr || value.as<plan::Scalar>() != nullptr ||
         value.as<plan::Count>() != nullptr;
}

bool is_function(const plan::Value& value) {
  return value.as<plan::Apply>() != nullptr || value.as<plan::SplitWord>() != nullptr;
}

}  // namespace

std::string combiner_type(const plan::Reduction& reduction) {
  const std::string_view name = device_type(reduction.combiner);
  return field_count(reduction.combiner) > 1 ? std::string(name)
                                             : fmt::format("{}<{}>", name, storage_type(reduction.type));
}

std::string data_of(const Parameters& parameters, const plan::Access& access) {
  std::vector<std::string> pointers;
  for (const plan::Segment& piece : access.all_pieces()) pointers.push_back(parameters.pointers.at(piece.array.buffer));
  return pointers.size() == 1 ? pointers[0] : fmt::format("pieces({})", join(pointers, ", "));
}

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

ValueWriter::ValueWriter(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule,
                         const Parameters& parameters)
    : out_(out), kernel_(kernel), schedule_(schedule), parameters_(parameters) {
  choose_inlined();
}

// A function with one user, which varies over no more than it does, becomes part of that user's expression.
void ValueWriter::choose_inlined() {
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

bool ValueWriter::is_fragment(ValueId id) const { return !inlined_[id] && !is_number(kernel_.values[id]); }

std::string ValueWriter::write(ValueId id) {
  if (!written_[id]) {
    const std::string definition = definition_of(id);
    out_.line("const auto v{} = {};", id, definition);
    written_[id] = true;
  }
  return fmt::format("v{}", id);
}

std::string ValueWriter::data(const plan::Access& access, std::optional<ValueId> added) {
  const std::string pointer = data_of(parameters_, access);
  return added ? fmt::format("indirect({}, {})", pointer, write(*added)) : pointer;
}

std::string ValueWriter::definition_of(ValueId id) {
  const plan::Value& value = kernel_.values[id];
  if (const auto* load = value.as<plan::Load>()) {
    if (schedule_.resident_offsets.contains(id)) {
      const bool is_last_read = stages_[id] >> (stage_ + 1) == 0;
      return fmt::format("held{}.{}", id, schedule_.replaces() && is_last_read ? "replace(chunk, tile)" : "at(chunk)");
    }
    return fmt::format("load<{}>({}, {})", load_struct(kernel_, id), chunk(),
                       data(load->access, value.operands.empty() ? std::nullopt : std::optional(value.operands[0])));
  }
  if (const auto* held = value.as<plan::Accumulator>()) {
    if (held->sibling > 0) return fmt::format("tile.product({}, {})", chunk(), held->sibling);
    if (held->part == ir::Attend::Part::weighted) return fmt::format("tile.product({})", chunk());
    return held->part == ir::Attend::Part::peak ? "tile.peak()" : "tile.exp_sum()";
  }
  if (const auto* result = value.as<plan::Result>()) {
    const std::string combiner = combiner_type(kernel_.reductions[result->reduction]);
    return fmt::format("statistic{}.get<&{}::{}>()", result->reduction, combiner, ir::to_string(result->statistic));
  }
  if (const auto* prefix = value.as<plan::Prefix>()) {
    return fmt::format("scan{}.next<&{}::{}>({}, {})", prefix->reduction,
                       combiner_type(kernel_.reductions[prefix->reduction]), ir::to_string(prefix->statistic), chunk(),
                       write(value.operands[0]));
  }
  if (const auto* pad = value.as<plan::Pad>()) {
    return fmt::format("pad<{}>({}, {}, {})", value_struct(kernel_, id), chunk(), write(value.operands[0]),
                       literal_text(pad->fill));
  }
  if (value.as<plan::Position>() != nullptr)
    return fmt::format("positions<{}>({})", value_struct(kernel_, id), chunk());
  if (value.as<plan::Confine>() != nullptr)
    return fmt::format("confine<{}>({}, {})", value_struct(kernel_, id), chunk(), write(value.operands[0]));
  if (value.as<plan::Draw>() != nullptr) {
    const std::string seed = write(value.operands[0]);
    return fmt::format("draw<{}>({}, {}, {})", value_struct(kernel_, id), chunk(), seed, write(value.operands[1]));
  }
  std::vector<ValueId> fragments;
  const std::string body = expression_of(id, fragments).text;
  if (fragments.empty()) return fmt::format("uniform<L>({})", body);
  std::vector<std::string> names;
  std::vector<std::string> declarations;
  for (const ValueId fragment : fragments) {
    names.push_back(write(fragment));
    declarations.push_back(fmt::format("{} x{}", storage_type(kernel_.values[fragment].type), fragment));
  }
  return fmt::format("map([{}]({}) {{ return {}; }}, {})", parameters_.scalars.empty() ? "" : "&",
                     join(declarations, ", "), body, join(names, ", "));
}

ValueWriter::Expression ValueWriter::expression_of(ValueId id, std::vector<ValueId>& fragments) const {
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
    if (inlined_[operand] || is_number(kernel_.values[operand])) {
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

}  // namespace fusechain::codegen
