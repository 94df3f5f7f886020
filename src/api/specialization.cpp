#include "api/specialization.hpp"

#include <set>

#include <fmt/core.h>

#include <fusechain/error.hpp>

#include "api/chain_access.hpp"
#include "api/lower.hpp"
#include "chain/tf32_override.hpp"
#include "runtime/inline_array.hpp"

namespace fusechain::api {
namespace {

std::vector<Slot> shaped_slots(const Signature& signature, const ir::Graph& graph) {
  std::vector<Slot> slots = signature.slots();
  auto slot = slots.begin();
  for (const ir::GraphInput& input : graph.inputs) (slot++)->spec = input.spec;
  for (const ir::GraphOutput& output : graph.outputs) (slot++)->spec = output.spec;
  for (const ir::Update& update : graph.updates)
    slots[static_cast<std::size_t>(update.slot)].kind = Slot::Kind::updated;
  return slots;
}

MemoryRules::MayAlias aliases(const Signature& signature, const Variants& variants) {
  return [inputs = signature.input_count(), &variants](std::size_t written, std::size_t other) {
    return written >= inputs && other < inputs && variants.may_alias(written - inputs, other);
  };
}

}  // namespace

ir::Graph lower_slots(const Chain& chain, const Signature& signature, std::span<const TensorSpec* const> specs) {
  chain::check_size(detail::ChainAccess::description(chain));
  chain::Specs inputs;
  chain::Specs outputs;
  for (std::size_t slot = 0; slot < signature.size(); ++slot) {
    if (specs[slot] != nullptr)
      (slot < signature.input_count() ? inputs : outputs)[signature.slots()[slot].name] = *specs[slot];
  }
  return lower(chain, inputs, outputs);
}

void arrange_specs(const Signature& signature, std::span<const NamedSpec> specs, std::span<const TensorSpec*> by_slot) {
  runtime::InlineArray<const NamedSpec*> named(signature.size());
  signature.arrange(specs, named.span());
  for (std::size_t slot = 0; slot < signature.size(); ++slot)
    by_slot[slot] = named[slot] != nullptr ? &named[slot]->spec : nullptr;
}

Specialization::Specialization(std::shared_ptr<Services> services, Signature signature, const ir::Graph& graph,
                               const Target& target)
    : services_(std::move(services)),
      signature_(std::move(signature)),
      slots_(shaped_slots(signature_, graph)),
      target_(target),
      variants_(graph, {.target = target,
                        .matmul = chain::permitted(services_->options().matmul),
                        .schedule = services_->options().schedule}),
      rules_(slots_, aliases(signature_, variants_), variants_.workspace_bytes()) {}

CompileCounts Specialization::compile_counts() const {
  const std::lock_guard lock(kernels_mutex_);
  CompileCounts counts;
  for (const auto& [source, held] : kernels_) ++(held.compiled ? counts.compiled : counts.cache_hits);
  return counts;
}

void Specialization::compile_best() {
  if (best_compiled_) return;
  kernels(sources_of(variants_.best()));
  best_compiled_ = true;
}

Specialization::Kernels Specialization::kernels(const std::vector<codegen::Source>& sources) {
  std::vector<codegen::Source> missing;
  std::set<std::string_view> seen;
  std::unique_lock lock(kernels_mutex_);
  for (const codegen::Source& source : sources) {
    if (!kernels_.contains(source.text) && seen.insert(source.text).second) missing.push_back(source);
  }
  lock.unlock();
  const std::vector<jit::KernelCache::Result> results = services_->cache().get_all(missing, target_.arch);
  lock.lock();
  for (const jit::KernelCache::Result& result : results) {
    // Threads that shared a compile come back in any order.
    kernels_.try_emplace(result.kernel->source, result).first->second.compiled |= result.compiled;
  }

  Kernels found;
  for (const codegen::Source& source : sources) found.push_back(kernels_.at(source.text).kernel);
  return found;
}

void Specialization::prepare(Stream stream) { loaded(runtime::Queue(runtime::driver(), stream.handle()), true); }

void Specialization::launch(std::span<const Argument> arguments, Stream stream, const Workspace& workspace) {
  if (arguments.size() != slots_.size()) {
    throw InputError(fmt::format("expected {} arguments, one per slot, got {}", slots_.size(), arguments.size()));
  }
  for (std::size_t slot = 0; slot < slots_.size(); ++slot) signature_.check_kind(slot, arguments[slot]);
  rules_.check(arguments, workspace);

  const runtime::Queue queue(runtime::driver(), stream.handle());
  const runtime::LoadedPlan& plan = loaded(queue, rules_.all_aligned(arguments, plan::kVectorBytes));
  runtime::ScratchPool::Lease scratch{workspace.data.address()};
  if (scratch.address == 0 && plan.workspace_bytes() > 0)
    scratch = services_->scratch().acquire(queue, plan.workspace_bytes());
  const std::size_t inputs = signature_.input_count();
  plan.replay(queue, {arguments.first(inputs), arguments.subspan(inputs), scratch.address});
}

const runtime::LoadedPlan& Specialization::loaded(const runtime::Queue& queue, bool aligned) {
  const LoadKey key{&queue.context(), aligned};
  if (const runtime::LoadedPlan* plan = find_loaded(key)) return *plan;

  const DeviceInfo& device = queue.context().device();
  runtime::require_compatible(device, target_.arch);
  for (const bool co_resident : {true, false}) {
    if (const runtime::LoadedPlan* plan = load(queue, key, variants_.get(aligned, co_resident))) return *plan;
  }
  throw DeviceError(fmt::format("no plan of this program can be resident on the {}", device.name));
}

const runtime::LoadedPlan* Specialization::find_loaded(const LoadKey& key) {
  const std::lock_guard lock(loaded_mutex_);
  const auto found = loaded_.find(key);
  return found != loaded_.end() ? found->second.get() : nullptr;
}

const runtime::LoadedPlan* Specialization::load(const runtime::Queue& queue, const LoadKey& key,
                                                const plan::Plan& plan) {
  const Kernels compiled = kernels(sources_of(plan));
  const std::lock_guard loading(loading_mutex_);
  if (const runtime::LoadedPlan* meanwhile = find_loaded(key)) return meanwhile;
  auto candidate = std::make_shared<runtime::LoadedPlan>(queue, plan, compiled);
  if (!candidate->fits()) return nullptr;
  const std::lock_guard lock(loaded_mutex_);
  return (loaded_[key] = std::move(candidate)).get();
}

}  // namespace fusechain::api
