#include "plan/kernel/formulas.hpp"

namespace fusechain::plan {

Kernel formulas_of(const Axes& axes, const std::vector<Value>& values,
                   const std::vector<std::optional<ValueId>*>& results) {
  Kernel kernel;
  kernel.axes = axes;
  kernel.values = values;
  for (const std::optional<ValueId>* result : results) {
    if (*result) kernel.stores.push_back({{}, **result});
  }
  kernel.prune();
  auto kept = kernel.stores.begin();
  for (std::optional<ValueId>* result : results) {
    if (*result) *result = kept++->value;
  }
  return kernel;
}

int instructions_for_each(const std::vector<Value>& values, std::initializer_list<std::optional<ValueId>> results,
                          AxisSet over) {
  std::vector<bool> is_used(values.size());
  for (const std::optional<ValueId> result : results) {
    if (result) is_used[*result] = true;
  }
  int total = 0;
  for (std::size_t id = is_used.size(); id-- > 0;) {
    const Value& value = values[id];
    if (!is_used[id] || (value.varies & over) == 0 || value.as<Accumulator>() != nullptr) continue;
    for (const ValueId operand : value.operands) is_used[operand] = true;
    const auto* apply = value.as<Apply>();
    total += apply != nullptr ? ir::row_of(apply->function).instructions : value.as<Draw>() != nullptr ? 40 : 2;
  }
  return total;
}

}  // namespace fusechain::plan
