// What lies behind Chain and Value.
#pragma once

#include <memory>
#include <string_view>

#include <fusechain/chain.hpp>

#include "chain/description.hpp"

namespace fusechain::detail {

struct ChainState {
  chain::Description description;
};

struct ChainAccess {
  static const chain::Description& description(const Chain& chain);
  static std::shared_ptr<ChainState> state(Chain& chain);
  static Value value(std::shared_ptr<ChainState> state, chain::ValueId id);
  /// The value's place in `state`, which becomes the value's own chain if it is null. Errors start with `user`.
  static chain::ValueId locate(const Value& value, std::shared_ptr<ChainState>& state, std::string_view user);
};

}  // namespace fusechain::detail
