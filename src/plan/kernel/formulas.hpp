// Values that a main loop computes in the layout of its tensor cores: attention's scores, or a prologue.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// A kernel of the values that `results` need, which are renumbered.
Kernel formulas_of(const Axes& axes, const std::vector<Value>& values,
                   const std::vector<std::optional<ValueId>*>& results);

/// What these results take for each element. Values that do not vary along `over` are left out.
int instructions_for_each(const std::vector<Value>& values, std::initializer_list<std::optional<ValueId>> results,
                          AxisSet over);

}  // namespace fusechain::plan
