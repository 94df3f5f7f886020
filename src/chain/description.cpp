#include "chain/description.hpp"

#include <algorithm>
#include <cmath>
#include <optional>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "chain/operator.hpp"
#include "chain/suggest.hpp"
#include "ir/elements.hpp"
#include "ir/extents.hpp"

namespace fusechain::chain {
namespace {

template <class T>
bool holds(const Argument& argument) {
  return std::holds_alternative<T>(argument);
}

bool is_integer(const Argument& argument) {
  const auto* number = std::get_if<double>(&argument);
  return number != nullptr && std::abs(*number) < 0x1p53 && std::trunc(*number) == *number;
}

bool accepts(const Parameter& parameter, const Argument& argument) {
  if (holds<None>(argument)) return parameter.fallback && holds<None>(*parameter.fallback);
  if (const auto* word = std::get_if<std::string>(&argument)) {
    return std::find(parameter.words.begin(), parameter.words.end(), *word) != parameter.words.end();
  }
  switch (parameter.kind) {
    case Kind::tensor: return holds<ValueId>(argument);
    case Kind::operand:
    case Kind::scalar: return holds<ValueId>(argument) || holds<double>(argument);
    case Kind::number: return holds<double>(argument);
    case Kind::integer: return is_integer(argument);
    case Kind::integers:
    case Kind::padding: return is_integer(argument) || holds<Integers>(argument);
    case Kind::flag: return holds<bool>(argument);
    case Kind::word: break;
  }
  return false;
}

std::string expectation(const Parameter& parameter) {
  std::string words;
  for (const std::string_view word : parameter.words)
    words += fmt::format("{}\"{}\"", words.empty() ? "" : " or ", word);
  switch (parameter.kind) {
    case Kind::tensor: return "a tensor";
    case Kind::operand: return "a tensor or a number";
    case Kind::scalar: return "a number or a scalar";
    case Kind::number: return "a number";
    case Kind::integer: return "an integer";
    case Kind::integers: return "an integer or a list of integers";
    case Kind::padding: return "an integer, a list of integers, " + words;
    case Kind::flag: return "true or false";
    case Kind::word: break;
  }
  return "the quoted string " + words;
}

/// Reads `reshape(2, -1)` as `reshape([2, -1])`, as PyTorch's methods do, where the list is the only option.
void gather_trailing_integers(const Operator& op, std::vector<Argument>& positional) {
  if (op.parameters.size() != 2 || op.parameters[1].kind != Kind::integers || positional.size() <= 2) return;
  if (!std::all_of(positional.begin() + 1, positional.end(), is_integer)) return;
  Integers list;
  for (std::size_t i = 1; i < positional.size(); ++i) {
    list.push_back(static_cast<std::int64_t>(std::get<double>(positional[i])));
  }
  positional.resize(2);
  positional[1] = std::move(list);
}

std::vector<Argument> match_arguments(const Operator& op, std::vector<Argument> positional,
                                      const NamedArguments& named) {
  const auto error = [&](const std::string& message) { return InputError(fmt::format("{}: {}", op.name, message)); };
  std::vector<std::string_view> names;
  for (const Parameter& parameter : op.parameters) names.push_back(parameter.name);

  gather_trailing_integers(op, positional);
  if (positional.size() > names.size()) {
    throw error(
        fmt::format("takes at most {} arguments after its input, got {}", names.size() - 1, positional.size() - 1));
  }
  std::vector<std::optional<Argument>> given(names.size());
  std::move(positional.begin(), positional.end(), given.begin());
  for (const auto& [name, argument] : named) {
    const auto index = static_cast<std::size_t>(std::find(names.begin(), names.end(), name) - names.begin());
    if (index == names.size()) {
      throw error(fmt::format("has no argument '{}'{}", name, suggest_or_list(name, {names.begin() + 1, names.end()})));
    }
    if (given[index]) throw error(fmt::format("'{}' is given twice", name));
    given[index] = argument;
  }

  std::vector<Argument> arguments;
  for (const Parameter& parameter : op.parameters) {
    std::optional<Argument> argument = given[arguments.size()] ? given[arguments.size()] : parameter.fallback;
    if (!argument) throw error(fmt::format("'{}' is missing: expected {}", parameter.name, expectation(parameter)));
    if (auto* word = std::get_if<std::string>(&*argument); word != nullptr && parameter.name == "dtype") {
      if (const std::optional<DType> dtype = ir::find_dtype(*word)) *word = fusechain::to_string(*dtype);
    }
    if (!accepts(parameter, *argument)) {
      throw error(fmt::format("'{}' must be {}, got {}", parameter.name, expectation(parameter), to_string(*argument)));
    }
    arguments.push_back(*argument);
  }
  return arguments;
}

}  // namespace

std::string to_string(const Argument& argument) {
  if (const auto* number = std::get_if<double>(&argument)) return fmt::format("{}", *number);
  if (const auto* flag = std::get_if<bool>(&argument)) return *flag ? "true" : "false";
  if (const auto* word = std::get_if<std::string>(&argument)) return fmt::format("\"{}\"", *word);
  if (const auto* list = std::get_if<Integers>(&argument)) return ir::format_list(*list);
  return holds<None>(argument) ? "none" : "a tensor";
}

ValueId Description::input(std::string_view name, bool is_scalar) {
  if (name.empty()) throw InputError("an input needs a name");
  if (const auto found = input_values_.find(name); found != input_values_.end()) {
    if (inputs_[static_cast<std::size_t>((*this)[found->second].slot)].is_scalar != is_scalar) {
      throw InputError(fmt::format("the input '{}' cannot be both a tensor and a scalar", name));
    }
    return found->second;
  }
  const ValueId value = append({nullptr, {}, static_cast<int>(inputs_.size())});
  inputs_.push_back({std::string(name), is_scalar});
  input_values_.emplace(name, value);
  return value;
}

ValueId Description::call(const Operator& op, std::vector<Argument> positional, const NamedArguments& named) {
  return append({&op, match_arguments(op, std::move(positional), named)});
}

void Description::output(std::string_view name, ValueId value) {
  if (name.empty()) throw InputError("an output needs a name");
  if (!output_names_.emplace(name).second) throw InputError(fmt::format("there is already an output '{}'", name));
  outputs_.push_back({std::string(name), value});
}

ValueId Description::append(Step step) {
  steps_.push_back(std::move(step));
  return {static_cast<int>(steps_.size()) - 1};
}

}  // namespace fusechain::chain
