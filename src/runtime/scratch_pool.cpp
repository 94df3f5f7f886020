#include "runtime/scratch_pool.hpp"

#include <algorithm>
#include <bit>

namespace fusechain::runtime {
namespace {

/// Leaves room to grow, by at most an eighth of a large block, since replacing a block waits for the GPU.
std::size_t with_headroom(std::size_t bytes) {
  constexpr std::size_t kSmallestStep = std::size_t{1} << 20;
  const std::size_t step = std::max(kSmallestStep, std::bit_floor(bytes) / 8);
  return (bytes + step - 1) / step * step;
}

}  // namespace

struct ScratchPool::Block {
  Block(Context& context, cu::Address address, std::size_t bytes) : memory(context, address), bytes(bytes) {}

  Owned<cu::Address> memory;
  std::size_t bytes;
};

struct ScratchPool::StreamScratch {
  std::mutex mutex;
  std::shared_ptr<Block> block;  ///< guarded by `mutex`
  std::uint64_t last_used = 0;   ///< guarded by the pool's `streams_mutex_`
};

ScratchPool::Lease ScratchPool::acquire(const Queue& queue, std::size_t bytes) {
  if (queue.capturing()) return {acquire_for_capture(queue, bytes)};

  std::shared_ptr<StreamScratch> scratch = scratch_of(queue);
  std::unique_lock lock(scratch->mutex);
  if (!scratch->block || scratch->block->bytes < bytes) {
    scratch->block.reset();  // first, so that the old and the new need not both fit
    scratch->block = allocate(queue.context(), with_headroom(bytes));
  }
  const cu::Address address = scratch->block->memory.get();
  return {address, std::move(scratch), std::move(lock)};
}

void ScratchPool::release(const Context& context) {
  const std::lock_guard lock(streams_mutex_);
  streams_.erase(&context);
}

std::shared_ptr<ScratchPool::Block> ScratchPool::allocate(Context& context, std::size_t bytes) {
  return std::make_shared<Block>(context, context.allocate(bytes, "workspace"), bytes);
}

std::shared_ptr<ScratchPool::StreamScratch> ScratchPool::scratch_of(const Queue& queue) {
  // Not the handle: a new stream may reuse that of one whose work is still running, and every thread's own default
  // stream has the same.
  unsigned long long id = 0;
  queue.driver().check(queue.driver().stream_id(queue.stream(), &id), "identify the stream");

  const std::lock_guard lock(streams_mutex_);
  Streams& streams = streams_[&queue.context()];
  auto found = streams.find(id);
  if (found == streams.end()) {
    const auto older = [](const auto& a, const auto& b) { return a.second->last_used < b.second->last_used; };
    if (streams.size() == kStreamsPerContext) streams.erase(std::min_element(streams.begin(), streams.end(), older));
    found = streams.emplace(id, std::make_shared<StreamScratch>()).first;
  }
  found->second->last_used = ++clock_;
  return found->second;
}

cu::Address ScratchPool::acquire_for_capture(const Queue& queue, std::size_t bytes) {
  const std::lock_guard lock(captures_mutex_);
  std::erase_if(captures_, [](const auto& capture) { return capture.second.expired(); });
  std::weak_ptr<Block>& latest = captures_[{queue.capture_id(), queue.stream()}];
  std::shared_ptr<Block> block = latest.lock();
  if (!block || block->bytes < bytes) {
    block = allocate(queue.context(), bytes);
    queue.keep_with_graph(block);
    latest = block;
  }
  return block->memory.get();
}

}  // namespace fusechain::runtime
