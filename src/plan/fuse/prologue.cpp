// An operand of a product that its main loop computes from one large array, and perhaps some small ones.
#include <algorithm>

#include "plan/fuse/kernel_builder.hpp"
#include "plan/kernel/formulas.hpp"

namespace fusechain::plan {

std::optional<std::pair<KernelBuilder::Factor, Prologue>> KernelBuilder::computed_factor(ir::NodeId node,
                                                                                         const Index& index) const {
  if (ledger_.find(graph_.under_views(node), Reader::product)) return std::nullopt;
  KernelBuilder builder(ledger_, kernel_.axes);
  builder.builds_formula_ = true;
  std::optional<ValueId> result = builder.value(node, index, 1);
  Kernel formula = formulas_of(kernel_.axes, builder.kernel_.values, {&result});

  const auto elements = [&](const Value& value) {
    return value.as<Load>() != nullptr ? point_count(kernel_.axes, value.varies) : 0;
  };
  Value& source = *std::ranges::max_element(formula.values, {}, elements);
  const auto is_large = [&](const Value& value) { return 8 * elements(value) > elements(source); };
  if (std::ranges::count_if(formula.values, is_large) != 1) return std::nullopt;
  const Access access = source.as<Load>()->access;
  if (!access.is_plain() || !access.bounds.empty() || access.array.dtype == int64) return std::nullopt;
  source.operation = Accumulator{.type = source.type};
  return {{{access, {}}, {.values = std::move(formula.values), .result = result.value()}}};
}

}  // namespace fusechain::plan
