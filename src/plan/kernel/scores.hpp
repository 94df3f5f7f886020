// Seeing through the formula of attention's logits: which factor they share, and where a mask hides or spares them.
#pragma once

#include "plan/kernel/kernel.hpp"

namespace fusechain::plan {

/// `formulas` has only values, over the heads, rows and keys of `attention`.
Scores analyse_scores(Kernel formulas, ValueId logit, ValueId weight, const Attention& attention);

}  // namespace fusechain::plan
