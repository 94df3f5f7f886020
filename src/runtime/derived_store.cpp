#include "runtime/derived_store.hpp"

#include <algorithm>
#include <mutex>

namespace fusechain::runtime {
namespace {

std::shared_ptr<DerivedStore::Buffers> prepare_anew(const Queue& queue, const LoadedPlan& plan, Operands operands) {
  auto buffers = std::make_shared<DerivedStore::Buffers>();
  for (const DerivedBuffer& buffer : plan.derived()) {
    const cu::Address address = queue.context().allocate(buffer.bytes, "what follows from constant inputs");
    buffers->blocks.push_back(std::make_shared<Owned<cu::Address>>(queue.context(), address));
    buffers->addresses.push_back(address);
  }
  operands.derived = buffers->addresses;
  plan.prepare(queue, operands);
  return buffers;
}

}  // namespace

std::shared_ptr<const DerivedStore::Buffers> DerivedStore::acquire(const Queue& queue, const LoadedPlan& plan,
                                                                   const Operands& operands) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<Generation> generation = current(queue.context(), operands);
  std::shared_ptr<const Buffers> buffers = gather(*generation, plan);
  lock.unlock();  // nobody else need wait for the GPU; if two threads prepare at once, the first one's buffers stay
  if (queue.capturing()) {
    if (!buffers) buffers = prepare_anew(queue, plan, operands);
    queue.keep_with_graph(buffers);
  }
  if (buffers) return buffers;

  buffers = prepare_anew(queue, plan, operands);
  // From here on, any stream may read them.
  const RelaxedCaptureScope relaxed(queue.driver());
  queue.driver().check(queue.driver().stream_synchronize(queue.stream()), "prepare the constant inputs");
  lock.lock();
  for (std::size_t i = 0; i < plan.derived().size(); ++i) {
    const auto& [bytes, recipe] = plan.derived()[i];
    if (!recipe.empty()) generation->by_recipe.try_emplace(recipe, Made{buffers->blocks[i], bytes});
  }
  return gather(*generation, plan);
}

std::shared_ptr<DerivedStore::Generation> DerivedStore::current(const Context& context, const Operands& operands) {
  const auto address_of = [&](int slot) { return operands.inputs[static_cast<std::size_t>(slot)].pointer().address(); };
  std::shared_ptr<Generation>& generation = generations_[&context];
  if (generation && std::ranges::equal(constant_slots_, generation->constants, {}, address_of)) return generation;
  generation = std::make_shared<Generation>();
  std::ranges::transform(constant_slots_, std::back_inserter(generation->constants), address_of);
  return generation;
}

// Null if a buffer is missing.
std::shared_ptr<const DerivedStore::Buffers> DerivedStore::gather(Generation& generation, const LoadedPlan& plan) {
  if (const auto known = generation.by_plan.find(plan.weak_from_this()); known != generation.by_plan.end())
    return known->second;
  auto buffers = std::make_shared<Buffers>();
  for (const auto& [bytes, recipe] : plan.derived()) {
    const auto made = generation.by_recipe.find(recipe);
    if (made == generation.by_recipe.end() && !recipe.empty()) return nullptr;
    const Block& block = buffers->blocks.emplace_back(recipe.empty() ? nullptr : made->second.block);
    buffers->addresses.push_back(block ? block->get() : 0);
  }
  std::erase_if(generation.by_plan, [](const auto& entry) { return entry.first.expired(); });
  generation.by_plan.emplace(plan.weak_from_this(), buffers);
  std::erase_if(generation.by_recipe, [](const auto& entry) { return entry.second.block.use_count() == 1; });
  return buffers;
}

void DerivedStore::clear() {
  const std::lock_guard lock(mutex_);
  generations_.clear();
}

std::size_t DerivedStore::bytes() const {
  const std::lock_guard lock(mutex_);
  std::size_t total = 0;
  for (const auto& [context, generation] : generations_) {
    for (const auto& [recipe, made] : generation->by_recipe) total += made.bytes;
  }
  return total;
}

}  // namespace fusechain::runtime
