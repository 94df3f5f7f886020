#include "api/record.hpp"

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/chain_access.hpp"
#include "chain/operator.hpp"

namespace fusechain::api {

std::vector<Value> record_several(int results, std::string_view name, const std::vector<Given>& positional,
                                  const Named& options, Chain* owner) {
  std::shared_ptr<detail::ChainState> state = owner != nullptr ? detail::ChainAccess::state(*owner) : nullptr;
  const auto resolve = [&](const Given& given) -> chain::Argument {
    if (given.value) return detail::ChainAccess::locate(*given.value, state, name);
    if (!given.values) return given.literal;
    chain::Values list;
    for (const std::optional<Value>& item : *given.values)
      list.push_back(item ? std::optional(detail::ChainAccess::locate(*item, state, name)) : std::nullopt);
    return list;
  };
  std::vector<chain::Argument> arguments;
  arguments.reserve(positional.size());
  for (const Given& given : positional) arguments.push_back(resolve(given));
  // A trailing `{}` leaves its parameter free for the options to fill.
  while (!arguments.empty() && arguments.back() == chain::Argument()) arguments.pop_back();
  chain::NamedArguments named_arguments;
  for (const auto& [parameter, given] : options) {
    if (!given.is_unset()) named_arguments.emplace_back(parameter, resolve(given));
  }
  if (!state) throw InputError(fmt::format("{}: at least one operand must be a value of a chain", name));
  const chain::ValueId id =
      state->description.call(chain::find_operator(name), std::move(arguments), named_arguments, results);
  std::vector<Value> values;
  while (std::ssize(values) < results)
    values.push_back(detail::ChainAccess::value(state, {id.index + static_cast<int>(values.size())}));
  return values;
}

Value record(std::string_view name, const std::vector<Given>& positional, const Named& options) {
  return record_several(1, name, positional, options)[0];
}

}  // namespace fusechain::api
