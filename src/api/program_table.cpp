#include "api/program_table.hpp"

#include <algorithm>
#include <utility>

namespace fusechain::api {

ProgramTable::ProgramTable(std::shared_ptr<Services> services, const Chain& chain)
    : services_(std::move(services)), chain_(chain), signature_(chain) {}

std::shared_ptr<Specialization> ProgramTable::get(Specs specs, Stream stream) {
  const Target target = services_->target(stream);
  if (const std::lock_guard lock(mutex_); const Entry* entry = find(specs, target)) return entry->program;
  return add(specs, target);
}

std::size_t ProgramTable::hash_inputs(Specs specs) const {
  constexpr std::size_t kOddMultiplier = 1000003;
  std::size_t hash = 0;
  for (const TensorSpec* spec : specs.first(signature_.input_count())) {
    if (spec == nullptr) continue;
    for (const std::int64_t extent : spec->shape()) hash = hash * kOddMultiplier + static_cast<std::size_t>(extent);
    for (const std::int64_t stride : spec->strides()) hash = hash * kOddMultiplier + static_cast<std::size_t>(stride);
  }
  return hash;
}

ProgramTable::Entry* ProgramTable::find(Specs specs, const Target& target) {
  const auto matches = [&](const Entry& entry) {
    const std::vector<Slot>& slots = entry.program->slots();
    for (std::size_t slot = 0; slot < slots.size(); ++slot) {
      if (specs[slot] == nullptr ? !entry.optional[slot] : *specs[slot] != slots[slot].spec) return false;
    }
    return entry.program->target() == target;
  };
  for (auto [it, end] = index_.equal_range(hash_inputs(specs)); it != end; ++it) {
    if (!matches(*it->second)) continue;
    entries_.splice(entries_.begin(), entries_, it->second);
    return &entries_.front();
  }
  return nullptr;
}

std::shared_ptr<Specialization> ProgramTable::add(Specs specs, const Target& target) {
  // Planning holds no lock, so other shapes stay callable meanwhile.
  const ir::Graph graph = lower_slots(chain_, signature_, specs);
  auto program = std::make_shared<Specialization>(services_, signature_, graph, target);
  services_->watch_shapes(chain_, graph);

  // The table may have it after all: from another thread, or from a call that spelt out the default outputs.
  std::vector<const TensorSpec*> complete(specs.begin(), specs.end());
  for (std::size_t slot = signature_.input_count(); slot < complete.size(); ++slot)
    complete[slot] = &program->slots()[slot].spec;
  const std::lock_guard lock(mutex_);
  Entry* entry = find(complete, target);
  if (entry == nullptr) {
    entry = &entries_.emplace_front(Entry{hash_inputs(specs), program, std::vector<bool>(specs.size())});
    index_.emplace(entry->hash, entries_.begin());
  }
  for (std::size_t slot = 0; slot < specs.size(); ++slot) {
    if (specs[slot] == nullptr) entry->optional[slot] = true;
  }
  program = entry->program;

  if (entries_.size() > services_->options().programs_per_function) {
    const auto oldest = std::prev(entries_.end());
    const auto [first, last] = index_.equal_range(oldest->hash);
    index_.erase(std::find_if(first, last, [&](const auto& indexed) { return indexed.second == oldest; }));
    entries_.pop_back();
  }
  return program;
}

}  // namespace fusechain::api
