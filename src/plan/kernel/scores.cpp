#include "plan/kernel/scores.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "plan/kernel/bounding.hpp"
#include "plan/kernel/formulas.hpp"

namespace fusechain::plan {
namespace {

using ir::Function;

Literal literal_of(float value) { return {std::bit_cast<std::uint32_t>(value)}; }

class Analysis {
 public:
  Analysis(Kernel formulas, const Attention& attention) : kernel_(std::move(formulas)), attention_(attention) {}

  Scores run(ValueId logit, ValueId weight) {
    Scores scores = attention_.has_softmax() ? of_softmax(logit, weight) : of_weights(logit, weight);
    if (scores.is_hidden && !reveals(*scores.is_hidden)) scores.is_hidden.reset();
    if (const ValueId clear = cleared(scores.logit); clear != scores.logit) scores.clear_logit = clear;
    if (scores.clear_logit && attention_.sums() > 1) scores.clear_weight = cleared(weight);
    if (scores.clear_logit) scores.is_masked = is_masked_;

    std::optional<ValueId> whole = scores.logit;
    scores.values = formulas_of(kernel_.axes, kernel_.values,
                                {&whole, &scores.weight, &scores.is_hidden, &scores.is_masked, &scores.clear_logit,
                                 &scores.clear_weight})
                        .values;
    scores.logit = whole.value();
    return scores;
  }

 private:
  Scores of_softmax(ValueId logit, ValueId weight) {
    Scores scores = {.values = {}, .logit = logit, .scale = literal_of(1)};
    if (const std::optional<float> scale = first_scale(logit)) {
      if (const std::optional<ValueId> bare = unscaled(logit, *scale))
        scores.logit = *bare, scores.scale = literal_of(*scale);
    }
    scores.is_hidden = hidden(scores.logit);
    if (kernel_.values[weight].as<Accumulator>() == nullptr) scores.weight = weight;
    return scores;
  }

  Scores of_weights(ValueId first, ValueId second) {
    Scores scores = {.values = {}, .logit = first, .scale = literal_of(1)};
    scores.is_hidden = vanishing(first);
    scores.is_hidden = both(scores.is_hidden, vanishing(second));
    if (attention_.sums() > 1) scores.weight = second;
    return scores;
  }

  [[nodiscard]] std::optional<float> number(ValueId id) const {
    const auto* literal = kernel_.values[id].as<Literal>();
    if (literal == nullptr || literal->type != f32) return std::nullopt;
    return literal->real();
  }
  [[nodiscard]] bool is(ValueId id, std::initializer_list<Function> functions) const {
    const auto* apply = kernel_.values[id].as<Apply>();
    return apply != nullptr && std::ranges::count(functions, apply->function) > 0;
  }
  [[nodiscard]] ValueId operand(ValueId id, int which) const { return kernel_.values[id].operands[which]; }
  ValueId add(float value) { return kernel_.add(literal_of(value)); }
  ValueId add(Function function, std::vector<ValueId> operands) {
    return kernel_.add(Apply{function}, std::move(operands));
  }

  /// Whether it depends on the product.
  bool is_scored(ValueId id) {
    while (std::ssize(is_scored_) <= id) {
      const Value& value = kernel_.values[is_scored_.size()];
      is_scored_.push_back(value.as<Accumulator>() != nullptr ||
                           std::ranges::any_of(value.operands, [&](ValueId each) -> bool { return is_scored_[each]; }));
    }
    return is_scored_[id];
  }

  /// If it is a positive number times another value: those two.
  [[nodiscard]] std::optional<std::pair<float, ValueId>> as_scaled(ValueId id) const {
    const bool divides = is(id, {Function::div, Function::short_div, Function::fast_div});
    if (!divides && !is(id, {Function::mul})) return std::nullopt;
    const int which = !divides && number(operand(id, 0)) ? 0 : 1;
    const float factor = number(operand(id, which)).value_or(0);
    if (factor > 0x1p-30F && factor < 0x1p30F) return std::pair(divides ? 1 / factor : factor, operand(id, 1 - which));
    return std::nullopt;
  }

  std::optional<float> first_scale(ValueId id) {
    if (const auto scaled = as_scaled(id)) return scaled->first;
    if (!is(id, {Function::select, Function::add})) return std::nullopt;
    const std::vector<ValueId> operands = kernel_.values[id].operands;
    const auto scored = std::find_if(operands.rbegin(), operands.rend(), [&](ValueId each) { return is_scored(each); });
    return scored != operands.rend() ? first_scale(*scored) : std::nullopt;
  }

  /// The value without `scale`, which the exponential's own FMA can then supply. None if that would take more code.
  std::optional<ValueId> unscaled(ValueId id, float scale) {
    if (const auto known = unscaled_.find(id); known != unscaled_.end()) return known->second;
    if (const auto scaled = as_scaled(id); scaled && scaled->first == scale) return scaled->second;
    if (const std::optional<float> value = number(id))
      return *value == 0 || std::isinf(*value) ? std::optional(id) : std::nullopt;
    if (!is(id, {Function::select, Function::add})) return std::nullopt;
    Value copy = kernel_.values[id];
    for (auto each = copy.operands.end() - 2; each != copy.operands.end(); ++each) {
      const std::optional<ValueId> bare = unscaled(*each, scale);
      if (!bare) return std::nullopt;
      *each = *bare;
    }
    return unscaled_[id] = kernel_.add(copy.operation, copy.operands);
  }

  std::optional<ValueId> either(std::optional<ValueId> a, std::optional<ValueId> b) {
    return a && b && a != b ? add(Function::maximum, {*a, *b}) : a ? a : b;
  }
  std::optional<ValueId> both(std::optional<ValueId> a, std::optional<ValueId> b) {
    return !a || !b ? std::nullopt : a == b ? a : add(Function::minimum, {*a, *b});
  }

  /// A condition under which the value is zero, since exponentials are, if all else is finite.
  std::optional<ValueId> vanishing(ValueId id) {
    if (const auto known = vanishing_.find(id); known != vanishing_.end()) return known->second;
    return vanishing_[id] = find_vanishing(id);
  }

  std::optional<ValueId> find_vanishing(ValueId id) {
    if (!is_scored(id)) return std::nullopt;
    if (is(id, {Function::exp, Function::fast_exp})) return hidden(operand(id, 0));
    if (is(id, {Function::neg, Function::identity, Function::round_to, Function::div, Function::short_div,
                Function::fast_div}))
      return vanishing(operand(id, 0));
    if (!is(id, {Function::mul, Function::add, Function::sub, Function::select})) return std::nullopt;
    const std::vector<ValueId> last(kernel_.values[id].operands.end() - 2, kernel_.values[id].operands.end());
    const std::array conditions = {vanishing(last[0]), vanishing(last[1])};
    const bool takes_one = is(id, {Function::mul}) || number(last[0]) == 0 || number(last[1]) == 0;
    return takes_one ? either(conditions[0], conditions[1]) : both(conditions[0], conditions[1]);
  }

  /// A condition under which the value is minus infinity, if the products are finite. None if it never holds.
  std::optional<ValueId> hidden(ValueId id) {
    const auto [entry, is_new] = hidden_.try_emplace(id);
    if (is_new) entry->second = find_hidden(id);
    return entry->second;
  }

  std::optional<ValueId> find_hidden(ValueId id) {
    if (const std::optional<float> value = number(id))
      return *value == -INFINITY ? std::optional(add(1)) : std::nullopt;
    if (const auto scaled = as_scaled(id)) return hidden(scaled->second);
    if (is(id, {Function::sub}) || (is(id, {Function::round_to}) && kernel_.values[id].as<Apply>()->dtype != boolean))
      return hidden(operand(id, 0));
    if (is(id, {Function::add, Function::minimum})) {
      const std::optional<ValueId> first = hidden(operand(id, 0));
      return either(first, hidden(operand(id, 1)));
    }
    if (is(id, {Function::select}) && !is_scored(operand(id, 0))) {
      const std::optional<ValueId> yes = hidden(operand(id, 1));
      const std::optional<ValueId> no = hidden(operand(id, 2));
      if (!yes && !no) return std::nullopt;
      const ValueId never = add(0);
      return add(Function::select, {operand(id, 0), yes.value_or(never), no.value_or(never)});
    }
    if (kernel_.values[id].as<Load>() == nullptr) return std::nullopt;
    return add(Function::less_equal, {id, add(-INFINITY)});
  }

  /// Whether bounds on the condition depend on the box: through any of its operands, or through `all`.
  [[nodiscard]] bool reveals(ValueId condition, bool all = false) const {
    const std::vector<Bounding> ways = boundings(kernel_.values, kernel_.axes, attention_);
    std::vector<bool> is_known;
    std::vector<bool> is_telling;
    for (ValueId id = 0; id <= condition; ++id) {
      const std::vector<ValueId>& operands = kernel_.values[id].operands;
      const bool is_composed = ways[id] == Bounding::operands;
      const bool is_leaf = !is_composed && ways[id] != Bounding::unknown;
      is_known.push_back(
          is_composed ? std::ranges::all_of(operands, [&](ValueId each) -> bool { return is_known[each]; }) : is_leaf);
      is_telling.push_back(is_leaf || (is_composed && std::ranges::any_of(operands, [&](ValueId each) -> bool {
                                         return is_telling[each];
                                       })));
    }
    return is_telling[condition] && (!all || is_known[condition]);
  }

  /// The value where no mask that can be bounded changes it.
  ValueId cleared(ValueId id) {
    if (const auto known = cleared_.find(id); known != cleared_.end()) return known->second;
    return cleared_[id] = find_cleared(id);
  }

  ValueId find_cleared(ValueId id) {
    if (is(id, {Function::select}) && !is_scored(operand(id, 0)) && reveals(operand(id, 0), true)) {
      // Of two numbers, the mask gives the lower.
      const float yes = number(operand(id, 1)).value_or(INFINITY);
      const float no = number(operand(id, 2)).value_or(INFINITY);
      if (yes != no && (is_scored(id) || std::max(yes, no) == 0)) {
        is_masked_ =
            either(is_masked_, yes < no ? operand(id, 0) : add(Function::less_equal, {operand(id, 0), add(0)}));
        return cleared(operand(id, yes < no ? 2 : 1));
      }
    }
    if (is(id, {Function::round_to}) && !is_scored(id) && number(cleared(operand(id, 0))) == 0)
      return cleared(operand(id, 0));
    if (kernel_.values[id].as<Apply>() == nullptr || !is_scored(id)) return id;
    Value copy = kernel_.values[id];
    for (ValueId& each : copy.operands) each = cleared(each);
    for (int which = 0; is(id, {Function::add}) && which < 2; ++which) {
      if (number(copy.operands[which]) == 0) return copy.operands[1 - which];
    }
    return copy.operands == kernel_.values[id].operands ? id : kernel_.add(copy.operation, copy.operands);
  }

  Kernel kernel_;
  const Attention& attention_;
  std::vector<bool> is_scored_;
  std::map<ValueId, ValueId> unscaled_;
  std::map<ValueId, std::optional<ValueId>> hidden_;
  std::map<ValueId, std::optional<ValueId>> vanishing_;
  std::map<ValueId, ValueId> cleared_;
  std::optional<ValueId> is_masked_;
};

}  // namespace

Scores analyse_scores(Kernel formulas, ValueId logit, ValueId weight, const Attention& attention) {
  return Analysis(std::move(formulas), attention).run(logit, weight);
}

}  // namespace fusechain::plan
