// Runs threads as fibers. A thread runs until it must wait; then its warp goes on for as long as it can, and usually
// its block. That drives warps and blocks as far apart as their barriers allow, so a missing one shows.
#include "emulator/machine/threads.hpp"

#include <sanitizer/asan_interface.h>

#include <algorithm>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <numeric>
#include <utility>

#include "emulator/machine/fiber.hpp"

namespace emu {
namespace {

// How often spinning threads may find nothing changed, with nothing else to run, before that is a deadlock.
constexpr int kPatience = 256;

struct Scheduler {
  const Kernel* kernel = nullptr;
  const Parameter* parameters = nullptr;
  Geometry geometry;
  Random random{0};
  Thread* running = nullptr;
  std::vector<Block*> ready;
  Waiters spinners;
  int idle_rounds = 0;
  bool yielded = false;
  Fiber main;
  std::deque<Fiber> fibers;
  std::vector<Fiber*> idle_fibers;
} scheduler;

template <class T>
void erase_unordered(std::vector<T>& items, T item) {
  *std::find(items.begin(), items.end(), item) = items.back();
  items.pop_back();
}

void make_ready(Thread& thread) {
  thread.awaits = nullptr;
  if (thread.warp->ready.empty()) {
    if (thread.block->ready.empty()) scheduler.ready.push_back(thread.block);
    thread.block->ready.push_back(thread.warp);
  }
  thread.warp->ready.push_back(&thread);
}

Thread* take_ready_thread(const Thread* previous) {
  if (scheduler.ready.empty() && ++scheduler.idle_rounds < kPatience) wake(scheduler.spinners);
  if (scheduler.ready.empty()) return nullptr;
  if (std::exchange(scheduler.yielded, false)) previous = nullptr;
  Random& random = scheduler.random;
  Block* block = previous != nullptr ? previous->block : nullptr;
  Warp* warp = previous != nullptr ? previous->warp : nullptr;
  if (warp == nullptr || warp->ready.empty()) {
    if (block == nullptr || block->ready.empty() || random.one_in(16)) block = random.pick(scheduler.ready);
    warp = random.pick(block->ready);
  }
  std::swap(warp->ready[random.below(warp->ready.size())], warp->ready.back());
  Thread* thread = warp->ready.back();
  warp->ready.pop_back();
  if (warp->ready.empty()) erase_unordered(block->ready, warp);
  if (block->ready.empty()) erase_unordered(scheduler.ready, block);
  return thread;
}

void end_thread(Thread& thread) {
  Block& block = *thread.block;
  if (!thread.warp->mmas.empty()) fail("the thread ends without waiting for its wgmma");
  if (--block.live_threads == 0) {
    for (const auto& [address, barrier] : block.mbarriers) {
      if (!barrier.in_flight.empty()) fail("the block ends with a TMA load in flight to mbarrier %u", address);
    }
  }
  Cluster& cluster = *block.cluster;
  --cluster.live_threads;
  if (thread.cluster_arrivals > cluster.phase) --cluster.arrived;
  release_cluster_if_complete(cluster);
}

// A fiber serves one thread after another.
[[noreturn]] void serve_threads() {
  for (;;) {
    Thread& thread = self();
    thread.block->started = true;
    scheduler.kernel->run(scheduler.parameters);
    end_thread(thread);
    scheduler.idle_fibers.push_back(thread.fiber);
    thread.fiber->switch_to(scheduler.main);
  }
}

Fiber* take_fiber() {
  if (scheduler.idle_fibers.empty()) return &scheduler.fibers.emplace_back(serve_threads);
  Fiber* fiber = scheduler.idle_fibers.back();
  scheduler.idle_fibers.pop_back();
  return fiber;
}

void start_block(Block& block, Cluster& cluster, int index) {
  const auto shared_bytes = static_cast<std::size_t>(geometry().shared_bytes);
  void* shared = nullptr;
  if (posix_memalign(&shared, kSharedBase, shared_bytes) != 0) fail("out of memory");
  std::memset(shared, kGarbageByte, shared_bytes);
  if (shared_bytes == 0) __asan_poison_memory_region(shared, 1);

  block.cluster = &cluster;
  block.index = index;
  block.shared = static_cast<char*>(shared);
  block.live_threads = geometry().threads;
  block.threads.resize(geometry().threads);
  block.warps.resize((geometry().threads + kLanes - 1) / kLanes);
  for (int i = 0; i < geometry().threads; ++i) {
    Thread& thread = block.threads[i];
    thread.block = &block;
    thread.warp = &block.warps[i / kLanes];
    thread.index = i;
    make_ready(thread);
  }
}

void print_waits(const Block& block) {
  for (auto first = block.threads.begin(); first != block.threads.end();) {
    const auto end = std::find_if(first, block.threads.end(), [&](const Thread& thread) {
      return thread.awaits != first->awaits || (thread.awaits != nullptr && thread.awaited != first->awaited);
    });
    std::fprintf(stderr, "  block %d, threads %d to %d: ", block.index, first->index, (end - 1)->index);
    std::fputs(first->awaits != nullptr ? "wait for " : "ended", stderr);
    if (first->awaits != nullptr) std::fprintf(stderr, first->awaits, first->awaited);
    std::fputc('\n', stderr);
    first = end;
  }
  for (const auto& [address, barrier] : block.mbarriers) {
    if (barrier.waiters.empty()) continue;
    std::fprintf(stderr, "  block %d, mbarrier %u: the phase of parity %u lacks %d of %d arrivals and %ld bytes\n",
                 block.index, address, barrier.parity, barrier.missing_arrivals, barrier.arrivals,
                 static_cast<long>(barrier.missing_bytes));
  }
}

void run_together(std::span<const int> cluster_indices) {
  const int size = geometry().cluster_size;
  std::vector<Cluster> clusters(cluster_indices.size());
  for (std::size_t i = 0; i < clusters.size(); ++i) {
    Cluster& cluster = clusters[i];
    cluster.blocks.resize(size);
    cluster.live_threads = size * geometry().threads;
    for (int rank = 0; rank < size; ++rank)
      start_block(cluster.blocks[rank], cluster, cluster_indices[i] * size + rank);
  }

  while ((scheduler.running = take_ready_thread(scheduler.running)) != nullptr) {
    if (self().fiber == nullptr) self().fiber = take_fiber();
    scheduler.main.switch_to(*self().fiber);
  }

  int stuck_blocks = 0;
  for (const Cluster& cluster : clusters) {
    for (const Block& block : cluster.blocks) {
      if (block.live_threads > 0 && ++stuck_blocks <= 8) print_waits(block);
      std::free(block.shared);
    }
  }
  if (stuck_blocks > 0) fail("deadlock in %d blocks", stuck_blocks);
}

}  // namespace

void run_grid(const Kernel& kernel, const Parameter* parameters, const Geometry& geometry, std::uint64_t seed) {
  scheduler.kernel = &kernel;
  scheduler.parameters = parameters;
  scheduler.geometry = geometry;
  scheduler.random = Random(seed);
  scheduler.idle_rounds = 0;
  std::vector<int> clusters(geometry.blocks / geometry.cluster_size);
  std::iota(clusters.begin(), clusters.end(), 0);
  if (geometry.cooperative) return run_together(clusters);
  scheduler.random.shuffle(clusters);
  for (const int& cluster : clusters) run_together({&cluster, 1});
}

const Geometry& geometry() { return scheduler.geometry; }
Random& random() { return scheduler.random; }
Thread& self() { return *scheduler.running; }
int thread_index() { return self().index; }
int block_index() { return self().block->index; }
char* shared_memory() { return self().block->shared; }

bool is_shared(const void* pointer) {
  const auto offset = reinterpret_cast<std::uintptr_t>(pointer) - reinterpret_cast<std::uintptr_t>(shared_memory());
  return offset < static_cast<std::uintptr_t>(geometry().shared_bytes);
}

unsigned shared_address(const void* pointer) {
  const long offset = static_cast<const char*>(pointer) - shared_memory();
  if (!is_shared(pointer)) fail("offset %ld is outside the %d bytes of shared memory", offset, geometry().shared_bytes);
  return kSharedBase + static_cast<unsigned>(offset);
}

Block& peer(int rank, const char* instruction) {
  const int size = geometry().cluster_size;
  if (rank < 0 || rank >= size) fail("%s names rank %d in a cluster of %d", instruction, rank, size);
  Block& block = self().block->cluster->blocks[rank];
  if (!block.started) fail("%s reaches block %d, which has not started", instruction, block.index);
  if (block.live_threads == 0) fail("%s reaches block %d, which has ended", instruction, block.index);
  return block;
}

void suspend(Waiters& waiters, const char* awaits, long awaited) {
  Thread& thread = self();
  thread.awaits = awaits;
  thread.awaited = awaited;
  waiters.push_back(&thread);
  thread.fiber->switch_to(scheduler.main);
}

void wake(Waiters& waiters) {
  for (Thread* thread : waiters) make_ready(*thread);
  waiters.clear();
}

void yield() {
  make_ready(self());
  scheduler.yielded = true;
  self().fiber->switch_to(scheduler.main);
}

void spin(const char* awaits, long awaited) { suspend(scheduler.spinners, awaits, awaited); }

void wake_spinners() {
  scheduler.idle_rounds = 0;
  wake(scheduler.spinners);
}

void fail(const char* format, ...) {
  if (scheduler.running != nullptr) std::fprintf(stderr, "block %d, thread %d: ", block_index(), thread_index());
  std::va_list arguments;
  va_start(arguments, format);
  std::vfprintf(stderr, format, arguments);
  va_end(arguments);
  std::fputc('\n', stderr);
  if (scheduler.running != nullptr) __sanitizer_print_stack_trace();
  std::_Exit(EXIT_FAILURE);
}

}  // namespace emu
