#include "api/specialization.hpp"

#include <utility>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::api {
namespace {

std::vector<Slot> shaped_slots(const Signature& signature, const PlanTable::Match& match, SlotSpecs specs) {
  std::vector<Slot> slots = signature.slots();
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (specs[slot] != nullptr) {
      slots[slot].spec = *specs[slot];
    } else if (slot >= signature.input_count()) {
      slots[slot].spec = match.executable->outputs()[slot - signature.input_count()].spec.at(match.variables);
    }
  }
  for (const ir::Update& update : match.executable->updates())
    slots[static_cast<std::size_t>(update.slot)].kind = Slot::Kind::updated;
  return slots;
}

MemoryRules::MayAlias aliases(const Signature& signature, const Variants& variants) {
  return [inputs = signature.input_count(), &variants](std::size_t written, std::size_t other) {
    return written >= inputs && other < inputs && variants.may_alias(written - inputs, other);
  };
}

}  // namespace

Specialization::Specialization(PlanTable& plans, std::shared_ptr<runtime::DerivedStore> derived, SlotSpecs specs,
                               const Target& target, Stream stream)
    : signature_(plans.signature()),
      derived_(std::move(derived)),
      match_(plans.get(specs, target, stream)),
      slots_(shaped_slots(*signature_, match_, specs)),
      rules_(slots_, aliases(*signature_, executable().variants()), executable().variants().usual_workspace_bytes()) {}

CompileCounts Specialization::compile_counts() const {
  const CompileCounts counts = executable().compile_counts();
  return match_.is_new ? counts : CompileCounts{0, counts.compiled + counts.cache_hits};
}

std::vector<LaunchInfo> Specialization::report(const std::vector<plan::Step>& steps) const {
  std::vector<LaunchInfo> launches;
  for (const plan::Launch* launch : plan::launches_in(steps))
    launches.emplace_back(launch->report()).blocks = launch->blocks_at(match_.variables);
  return launches;
}

void Specialization::launch(std::span<const Argument> arguments, Stream stream, const Workspace& workspace) const {
  if (arguments.size() != slots_.size()) {
    throw InputError(fmt::format("expected {} arguments, one per slot, got {}", slots_.size(), arguments.size()));
  }
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) signature_->check_kind(slot, arguments[slot]);
  rules_.check(arguments, workspace);

  const runtime::Queue queue(runtime::driver(), stream.handle());
  const runtime::LoadedPlan& plan = executable().loaded(queue, rules_.all_aligned(arguments, plan::kVectorBytes));
  const std::size_t inputs = signature_->input_count();
  runtime::Operands operands = {arguments.first(inputs), arguments.subspan(inputs), match_.variables};
  const auto derived = plan.derived().empty() ? nullptr : derived_->acquire(queue, plan, operands);
  if (derived) operands.derived = derived->addresses;
  runtime::ScratchPool::Lease scratch{workspace.data.address()};
  if (plan.workspace_bytes() > 0 &&
      (scratch.address == 0 || !rules_.has_room(workspace, arguments, plan.workspace_bytes())))
    scratch = executable().services().scratch().acquire(queue, plan.workspace_bytes());
  operands.workspace = scratch.address;
  plan.replay(queue, operands);
}

}  // namespace fusechain::api
