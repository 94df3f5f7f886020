#include <fusechain/chain.hpp>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/chain_access.hpp"
#include "api/lower.hpp"
#include "chain/text.hpp"

namespace fusechain {

using detail::ChainAccess;
using detail::ChainState;

namespace {

chain::Description& writable(std::shared_ptr<ChainState>& state) {
  if (!state) state = std::make_shared<ChainState>();
  return state->description;
}

}  // namespace

const chain::Description& ChainAccess::description(const Chain& chain) {
  static const auto& kEmpty = *new chain::Description;  // other threads may go on during exit
  return chain.state_ ? chain.state_->description : kEmpty;
}

std::shared_ptr<ChainState> ChainAccess::state(Chain& chain) {
  writable(chain.state_);
  return chain.state_;
}

Value ChainAccess::value(std::shared_ptr<ChainState> state, chain::ValueId id) {
  Value value;
  value.chain_ = std::move(state);
  value.index_ = id.index;
  return value;
}

chain::ValueId ChainAccess::locate(const Value& value, std::shared_ptr<ChainState>& state, std::string_view user) {
  if (!value.chain_) throw InputError(fmt::format("{}: got a Value that was never assigned, or was moved from", user));
  if (!state) state = value.chain_;
  if (state != value.chain_) throw InputError(fmt::format("{}: got a value from another chain", user));
  return {value.index_};
}

Chain::Chain(const Chain& other) : state_(other.state_ ? std::make_shared<ChainState>(*other.state_) : nullptr) {}

Chain& Chain::operator=(const Chain& other) {
  if (this != &other) *this = Chain(other);
  return *this;
}

Chain Chain::parse(std::string_view text, const std::vector<std::string>& scalars) {
  Chain parsed;
  writable(parsed.state_) = chain::parse(text, scalars);
  return parsed;
}

Value Chain::input(std::string_view name) {
  const chain::ValueId id = writable(state_).input(name, false);
  return ChainAccess::value(state_, id);
}

Value Chain::scalar(std::string_view name) {
  const chain::ValueId id = writable(state_).input(name, true);
  return ChainAccess::value(state_, id);
}

void Chain::output(std::string_view name, const Value& value) {
  chain::Description& description = writable(state_);
  description.output(name, ChainAccess::locate(value, state_, fmt::format("output '{}'", name)));
}

void Chain::mark_varying(std::string_view input, std::int64_t dim, std::string_view extent) {
  writable(state_).mark_varying(input, dim, extent);
}

void Chain::mark_constant(std::string_view input) { writable(state_).mark_constant(input); }

std::vector<std::string> Chain::constants() const {
  std::vector<std::string> names;
  for (const int slot : ChainAccess::description(*this).constants()) names.push_back(inputs()[slot].name);
  return names;
}

const std::vector<ChainInput>& Chain::inputs() const { return ChainAccess::description(*this).inputs(); }

std::vector<std::string> Chain::outputs() const {
  std::vector<std::string> names;
  for (const chain::Output& output : ChainAccess::description(*this).outputs()) names.push_back(output.name);
  return names;
}

std::string Chain::to_string() const { return chain::print(ChainAccess::description(*this)); }

ir::Graph api::lower(const Chain& chain, const chain::Specs& inputs, const chain::Specs& outputs) {
  return chain::lower(ChainAccess::description(chain), inputs, outputs);
}

}  // namespace fusechain
