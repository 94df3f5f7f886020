#include "plan/memory_plan.hpp"

#include <algorithm>
#include <map>

#include "plan/arithmetic.hpp"
#include "plan/schedule.hpp"

namespace fusechain::plan {
namespace {

/// The first and last step that touch a buffer.
struct Lifetime {
  int first = -1;
  int last = -1;
};

std::vector<BufferId> buffers_of(const Step& step) {
  if (const auto* zero = std::get_if<Zero>(&step)) return {zero->buffer};
  std::vector<BufferId> buffers;
  for (const Argument& argument : std::get<Launch>(step).arguments) {
    if (const auto* pointer = std::get_if<PointerArgument>(&argument)) buffers.push_back(pointer->buffer);
    if (const auto* map = std::get_if<TensorMapArgument>(&argument)) buffers.push_back(map->buffer);
  }
  return buffers;
}

std::vector<Lifetime> lifetimes(const Plan& plan) {
  std::vector<Lifetime> all(plan.buffers.size());
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    for (const BufferId buffer : buffers_of(plan.steps[step])) {
      if (all[buffer].first < 0) all[buffer].first = step;
      all[buffer].last = step;
    }
  }
  return all;
}

/// True if each element of `input` is read by the one thread that then overwrites it, and never afterwards.
bool overwrites_safely(const ScheduledKernel& scheduled, BufferId input, BufferId output) {
  const Kernel& kernel = scheduled.kernel;
  if (const auto& product = scheduled.schedule.product) {
    if (product->a.access.array.buffer == input || product->b.access.array.buffer == input) return false;
  }
  const auto store = std::find_if(kernel.stores.begin(), kernel.stores.end(),
                                  [&](const Store& s) { return s.access.array.buffer == output; });
  if (store == kernel.stores.end() || store->access.offset.varies() != kernel.value_axes()) return false;
  const std::vector<std::uint32_t> stages = kernel.stages_using();
  for (std::size_t id = 0; id < kernel.values.size(); ++id) {
    const auto* load = kernel.values[id].as<Load>();
    if (load == nullptr || load->access.array.buffer != input) continue;
    if (load->access.offset != store->access.offset || stages[id] >> kernel.values[store->value].stage > 1)
      return false;
  }
  return true;
}

}  // namespace

void lay_out_workspace(Plan& plan) {
  const std::vector<Lifetime> lives = lifetimes(plan);
  std::map<std::size_t, BufferId> alive;  // by offset
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    std::erase_if(alive, [&](const auto& entry) { return lives[entry.second].last < step; });
    for (const BufferId id : buffers_of(plan.steps[step])) {
      Buffer& buffer = plan.buffers[id];
      const bool placed =
          std::any_of(alive.begin(), alive.end(), [&](const auto& entry) { return entry.second == id; });
      if (buffer.kind != Buffer::Kind::workspace || placed) continue;
      for (const auto& [offset, other] : alive) {
        if (buffer.offset + buffer.bytes <= offset) break;
        buffer.offset = round_up(static_cast<std::int64_t>(offset + plan.buffers[other].bytes), kWorkspaceAlignment);
      }
      alive.emplace(buffer.offset, id);
      plan.workspace_bytes = std::max(plan.workspace_bytes, buffer.offset + buffer.bytes);
    }
  }
}

void find_in_place_pairs(const ir::Graph& graph, Plan& plan) {
  const std::vector<Lifetime> lives = lifetimes(plan);
  for (BufferId output = 0; output < std::ssize(plan.buffers); ++output) {
    const int written = lives[output].first;
    if (plan.buffers[output].kind != Buffer::Kind::output || written < 0) continue;
    const int output_slot = plan.buffers[output].slot;
    for (BufferId input = 0; plan.buffers[input].kind == Buffer::Kind::input; ++input) {
      const int slot = plan.buffers[input].slot;
      const bool updated =
          std::any_of(graph.updates.begin(), graph.updates.end(), [&](const auto& u) { return u.slot == slot; });
      if (updated || graph.inputs[slot].spec != graph.outputs[output_slot].spec || lives[input].last > written)
        continue;
      if (lives[input].last < written ||
          overwrites_safely(*std::get<Launch>(plan.steps[written]).kernel, input, output)) {
        plan.in_place.emplace_back(output_slot, slot);
      }
    }
  }
}

void borrow_outputs(Plan& plan) {
  const std::vector<Lifetime> lives = lifetimes(plan);
  for (int step = 0; step < std::ssize(plan.steps); ++step) {
    const auto* launch = std::get_if<Launch>(&plan.steps[step]);
    if (launch == nullptr) continue;
    const Kernel& kernel = launch->kernel->kernel;
    for (const Store& store : kernel.stores) {
      const Array& array = store.access.array;
      const Buffer output = plan.buffers[array.buffer];
      const bool is_dense = kernel.bytes(store.access) == array.elements * size_of(array.dtype);
      const bool may_hold_input = std::any_of(plan.in_place.begin(), plan.in_place.end(),
                                              [&](const auto& pair) { return pair.first == output.slot; });
      if (output.kind != Buffer::Kind::output || !is_dense || may_hold_input) continue;
      const std::vector<const Access*> accesses = kernel.accesses();
      const auto guest = std::find_if(accesses.begin(), accesses.end(), [&](const Access* access) {
        const BufferId id = access->array.buffer;
        const Buffer& buffer = plan.buffers[id];
        return buffer.kind == Buffer::Kind::workspace && buffer.dtype == output.dtype && buffer.bytes == output.bytes &&
               access->array.aligned == array.aligned && lives[id].first < step && lives[id].last == step &&
               overwrites_safely(*launch->kernel, id, array.buffer);
      });
      if (guest != accesses.end()) plan.buffers[(*guest)->array.buffer] = output;
    }
  }
}

}  // namespace fusechain::plan
