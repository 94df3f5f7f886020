#pragma once

#include <fusechain/chain.hpp>

#include "chain/lower.hpp"
#include "ir/graph.hpp"

namespace fusechain::api {

/// `chain::lower` for a public chain. Missing, unknown and unfit specs throw InputError.
ir::Graph lower(const Chain& chain, const chain::Specs& inputs, const chain::Specs& outputs = {});

}  // namespace fusechain::api
