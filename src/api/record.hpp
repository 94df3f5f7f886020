// How an operator's C++ function hands its arguments to the operator table, which checks them as it does those of text.
#pragma once

#include <fusechain/operators.hpp>

#include "chain/description.hpp"

namespace fusechain::api {

/// An argument whose value, if it is one, has not been looked up in a chain yet.
struct Given {
  Given(Value given) : value(std::move(given)) {}
  Given(const Operand& operand) {
    if (const auto* held = std::get_if<Value>(&operand.held)) value = *held;
    if (const auto* number = std::get_if<double>(&operand.held)) {
      const bool is_integer = operand.integer && static_cast<double>(*operand.integer) == *number;
      literal = is_integer ? chain::Argument(*operand.integer) : chain::Argument(*number);
    }
  }
  Given(double number) : literal(number) {}
  Given(std::int64_t integer) : literal(integer) {}
  Given(bool flag) : literal(flag) {}
  Given(std::string word) : literal(std::move(word)) {}
  Given(const char* word) : Given(std::string(word != nullptr ? word : "")) {}
  Given(DType dtype) : Given(std::string(to_string(dtype))) {}
  Given(MatmulMode mode) : Given(std::string(to_string(mode))) {}
  Given(const IntList& list) : literal(list.values) {
    if (list.values.size() == 1 && std::in_range<int>(list.values[0])) literal = list.values[0];
    if (!list.formulas.empty()) literal = list.formulas;
  }
  Given(const Padding& padding) : Given(std::visit([](const auto& held) { return Given(held); }, padding.held)) {}
  Given(const Limit& limit) : Given(limit.formula.empty() ? Given(limit.number) : Given(limit.formula)) {}
  Given(const std::vector<double>& numbers) {
    if (!numbers.empty()) literal = numbers;
  }
  Given(std::vector<std::optional<Value>> list) : values(std::move(list)) {}
  Given(const std::vector<Value>& list) : values(std::in_place, list.begin(), list.end()) {}
  template <class T>
  Given(const std::optional<T>& option) {
    if (option) *this = Given(*option);
  }

  /// Whether an option holding this says nothing.
  [[nodiscard]] bool is_unset() const {
    return !value && !values && (literal == chain::Argument() || literal == chain::Argument(chain::Integers()));
  }

  std::optional<Value> value;
  std::optional<std::vector<std::optional<Value>>> values;
  chain::Argument literal;
};

using Named = std::vector<std::pair<const char*, Given>>;

/// Adds a call to the chain of its values.
Value record(std::string_view name, const std::vector<Given>& positional, const Named& options = {});
/// For an operator with several results, or one that need have no value among its arguments.
std::vector<Value> record_several(int results, std::string_view name, const std::vector<Given>& positional,
                                  const Named& options = {}, Chain* owner = nullptr);

}  // namespace fusechain::api
