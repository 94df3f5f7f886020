#include "chain/operator.hpp"

#include <fusechain/error.hpp>

#include "chain/operators/table.hpp"
#include "chain/suggest.hpp"

namespace fusechain::chain {

const std::vector<Operator>& operators() {
  // Neither table is ever destroyed, since other threads may go on using them while the process exits.
  static const auto& kTable = *new auto([] {
    std::vector<Operator> table;
    for (const auto section :
         {arithmetic_operators, activation_operators, norm_operators, reduction_operators, loss_operators,
          pool_operators, product_operators, attention_operators, view_operators, join_operators, indexing_operators,
          writing_operators, resampling_operators, random_operators, gradient_operators}) {
      for (Operator& op : section()) table.push_back(std::move(op));
    }
    return table;
  }());
  return kTable;
}

const Operator& find_operator(std::string_view name) {
  static const auto& kByName = *new auto([] {
    std::map<std::string, const Operator*> by_name;
    for (const Operator& op : operators()) by_name[fold_name(op.name) + (op.writes_in_place ? "_" : "")] = &op;
    by_name["swish"] = by_name["silu"];
    return by_name;
  }());
  auto found = name.ends_with('_') ? kByName.find(fold_name(name) + "_") : kByName.end();
  if (found == kByName.end()) found = kByName.find(fold_name(name));
  if (found != kByName.end()) return *found->second;

  std::vector<std::string_view> names;
  for (const Operator& op : operators()) names.push_back(op.name);
  throw InputError(fmt::format("unknown operator '{}'{}", name, suggest(name, names)));
}

}  // namespace fusechain::chain
