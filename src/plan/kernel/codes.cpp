#include "plan/kernel/codes.hpp"

#include <algorithm>

namespace fusechain::plan {
namespace {

using ir::Function;

constexpr int kLeastTermsPerScale = 32;

struct Interval {
  std::int64_t least, most;
};

bool applies(const Value& value, Function function) {
  return value.as<Apply>() != nullptr && value.as<Apply>()->function == function;
}

/// Of an integer, as far as unpacking narrows it. `otherwise` is what its dtype allows.
Interval interval_of(const std::vector<Value>& values, ValueId id, const Interval& otherwise) {
  const Value& value = values[id];
  if (applies(value, Function::whole_select)) {
    const Interval first = interval_of(values, value.operands[1], otherwise);
    const Interval second = interval_of(values, value.operands[2], otherwise);
    return {std::min(first.least, second.least), std::max(first.most, second.most)};
  }
  const auto* number = value.operands.size() == 2 ? values[value.operands[1]].as<Literal>() : nullptr;
  if (number == nullptr || number->bits < 0) return otherwise;
  if (applies(value, Function::bit_and)) return {0, number->bits};
  if (!applies(value, Function::shift_right) || size_of(value.as<Apply>()->dtype) > 1) return otherwise;
  const int least = value.as<Apply>()->dtype == int8 ? -128 : 0;
  const auto bits = std::min<std::int64_t>(number->bits, 8);
  return {least >> bits, (least + 255) >> bits};
}

/// Whether it is read from an array of `dtype`, and is the same for so many terms that a step's scales fit in
/// registers.
bool is_scale(const Value& value, DType dtype, const Axes& axes, AxisSet depth) {
  const auto* load = value.as<Load>();
  if (load == nullptr || !load->access.is_plain() || load->access.array.dtype != dtype) return false;
  return point_count(axes, depth & ~value.varies) >= kLeastTermsPerScale;
}

}  // namespace

std::optional<Codes> codes_of(const Product& product, const Axes& axes) {
  const Prologue& prologue = product.prologue.value();
  const DType dtype = product.dtype();
  const std::vector<Value>& values = prologue.values;
  const Value* term = &values[prologue.result];
  std::optional<ValueId> scale;
  if (applies(*term, Function::round_to) && term->as<Apply>()->dtype == dtype) term = &values[term->operands[0]];
  if (applies(*term, Function::mul)) {
    const int side = values[term->operands[1]].as<Load>() != nullptr ? 1 : 0;
    scale = term->operands[side];
    if (!is_scale(values[*scale], dtype, axes, product.depth)) return std::nullopt;
    term = &values[term->operands[1 - side]];
  }
  if (!applies(*term, Function::byte_to_float) && !applies(*term, Function::byte_plus)) return std::nullopt;

  // The floats from `binade` on are one apart, up to twice that. Every number on the way must be exact.
  const int binade = dtype == bf16 ? 128 : 1024;
  const auto [least, most] = interval_of(values, term->operands[0], {-128, 255});
  const int plus = term->operands.size() > 1 ? static_cast<int>(values[term->operands[1]].as<Literal>()->real()) : 0;
  if (most - least >= binade || std::abs(least + plus) > binade) return std::nullopt;
  return Codes{term->operands[0], static_cast<int>(least), plus, scale};
}

}  // namespace fusechain::plan
