#include "ir/size.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace fusechain::ir {
namespace {

using Term = Size::Term;

bool comes_first(const Term& a, const Term& b) {
  return a.factors.size() != b.factors.size() ? a.factors.size() > b.factors.size() : a.factors < b.factors;
}

template <class ValueOf>
std::int64_t value_of(const Term& term, const ValueOf& of_variable) {
  std::int64_t value = term.coefficient;
  for (const Variable& factor : term.factors) value *= of_variable(factor);
  return value;
}

}  // namespace

Size::Size(Terms terms) : at_capacity_(0) {
  std::ranges::sort(terms, comes_first);
  Terms merged;
  for (Term& term : terms) {
    at_capacity_ += value_of(term, std::mem_fn(&Variable::most));
    if (!merged.empty() && merged.back().factors == term.factors) {
      merged.back().coefficient += term.coefficient;
    } else {
      merged.push_back(std::move(term));
    }
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (!merged.empty() && !merged[0].factors.empty()) terms_ = std::make_shared<const Terms>(std::move(merged));
}

Size::Terms Size::terms() const { return varies() ? *terms_ : Terms{{{}, at_capacity_}}; }

void Size::collect_variables(std::set<Variable>& variables) const {
  if (!varies()) return;
  for (const Term& term : *terms_) variables.insert(term.factors.begin(), term.factors.end());
}

std::int64_t Size::at(std::span<const std::int64_t> values) const {
  if (!varies()) return at_capacity_;
  std::int64_t total = 0;
  for (const Term& term : *terms_) total += value_of(term, [&](const Variable& each) { return values[each.index]; });
  return total;
}

std::int64_t Size::at_share(double share) const {
  const auto within = [&](const Variable& each) { return std::llround(std::lerp(each.least, each.most, share)); };
  std::int64_t total = 0;
  for (const Term& term : terms()) total += value_of(term, within);
  return total;
}

// Counted from each variable's least, terms cancel as they should: a * b - b has no negative one left.
std::int64_t Size::least() const {
  if (!varies()) return at_capacity_;
  Size shifted;
  for (const Term& term : *terms_) {
    Size expanded = term.coefficient;
    for (const auto& [index, from, to] : term.factors) expanded *= Size(Variable{index, 0, to - from}) + from;
    shifted += expanded;
  }
  std::int64_t lowest = 0;
  for (const Term& term : shifted.terms()) {
    if (term.factors.empty() || term.coefficient < 0) lowest += value_of(term, std::mem_fn(&Variable::most));
  }
  return lowest;
}

std::int64_t Size::divisor() const {
  if (!varies()) return std::abs(at_capacity_);
  std::int64_t common = 0;
  for (const Term& term : *terms_) common = std::gcd(common, term.coefficient);
  return common;
}

void Size::constrain(Constraint::Kind kind, std::int64_t factor) const {
  throw Constraint{kind, terms_->front().factors.front().index, factor};
}

Size Size::sum(const Size& a, const Size& b) {
  Terms terms = a.terms();
  for (Term& term : b.terms()) terms.push_back(std::move(term));
  return Size(std::move(terms));
}

Size Size::product(const Size& a, const Size& b) {
  if (a == 0 || b == 1) return a;
  if (b == 0 || a == 1) return b;
  Terms terms;
  for (const Term& left : a.terms()) {
    for (const Term& right : b.terms()) {
      Term& term = terms.emplace_back(Term{{}, left.coefficient * right.coefficient});
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors));
    }
  }
  return Size(std::move(terms));
}

Division divide(const Size& dividend, const Size& divisor) {
  if (!dividend.varies() && !divisor.varies()) {
    return {dividend.at_capacity() / divisor.at_capacity(), dividend.at_capacity() % divisor.at_capacity()};
  }
  const Term leading = divisor.terms().front();
  Division result;
  for (Size rest = dividend; rest != 0;) {
    const Term next = rest.terms().front();
    Term part = {{}, next.coefficient / leading.coefficient};
    std::ranges::set_difference(next.factors, leading.factors, std::back_inserter(part.factors));
    if (std::ranges::includes(next.factors, leading.factors) && next.coefficient % leading.coefficient == 0) {
      result.quotient += Size({part});
      rest -= Size({part}) * divisor;
    } else {
      result.remainder += Size({next});
      rest -= Size({next});
    }
  }
  return result;
}

Size floored_quotient(const Size& dividend, const Size& divisor) {
  const auto [quotient, remainder] = divide(dividend, divisor);
  if (remainder == 0) return quotient;
  if (divisor.varies()) divisor.constrain(Constraint::Kind::exact);
  const std::int64_t unit = divisor;
  if (remainder.varies())
    remainder.constrain(Constraint::Kind::multiple, unit / std::gcd(unit, remainder.terms().front().coefficient));
  const std::int64_t left = remainder;
  return quotient + left / unit - (left % unit < 0 ? 1 : 0);
}

bool is_negative(const Size& size) {
  if (size.least() >= 0) return false;
  if ((-size).least() <= 0) size.constrain(Constraint::Kind::narrower);
  return true;
}

}  // namespace fusechain::ir
