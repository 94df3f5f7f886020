// The state of a running launch, and the services on which instructions are built.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "emulator/job.hpp"
#include "emulator/random.hpp"

namespace emu {

inline constexpr int kWarpgroupThreads = 4 * kLanes;
/// The shared address of a block's first byte. As on the GPU, the kilobyte before it is the system's.
inline constexpr unsigned kSharedBase = 1024;

class Fiber;
struct Thread;
struct Block;
struct Cluster;

using Waiters = std::vector<Thread*>;

/// A place where a fixed number of threads meet.
struct Meeting {
  const char* instruction = nullptr;
  int expected = 0;
  Waiters arrived;
};

struct AsyncCopy {
  void* to;
  const void* from;  ///< null for zeros
  int bytes;
  int group;
};

/// A TMA box on its way to shared memory.
struct Box {
  unsigned address;
  TensorMap map;
  std::array<int, 5> start;
  std::array<int, 5> tap = {};  ///< added to each position of an im2col box
};

struct MBarrier {
  int arrivals = 0;
  int missing_arrivals = 0;
  std::int64_t missing_bytes = 0;
  unsigned parity = 0;
  std::vector<Box> in_flight;
  Waiters waiters;
};

/// One warp's quarter of an unfinished wgmma instruction.
struct PendingMma {
  std::array<WarpgroupMma, kLanes> lanes;
  std::vector<float> a, b;  ///< as they were at the issue
  int group;
};

struct Warp {
  Waiters ready;
  Meeting meeting;
  std::array<void*, kLanes> operands{};
  std::vector<PendingMma> mmas;
  int mma_groups = 0;
  bool fenced = false;
};

struct Thread {
  Block* block = nullptr;
  Warp* warp = nullptr;
  int index = 0;
  Fiber* fiber = nullptr;
  const char* awaits = nullptr;  ///< a printf format for `awaited`; null unless suspended
  long awaited = 0;
  std::vector<AsyncCopy> copies;
  int copy_groups = 0;
  std::vector<const void*> polled;  ///< since it last spun
  int cluster_arrivals = 0;
  int cluster_waits = 0;
};

struct Block {
  Cluster* cluster = nullptr;
  int index = 0;
  char* shared = nullptr;
  bool started = false;
  int live_threads = 0;
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  std::vector<Warp*> ready;
  std::array<Meeting, 16> barriers;
  std::array<Meeting, 8> warpgroups;
  std::map<unsigned, MBarrier> mbarriers;  ///< by shared address
};

struct Cluster {
  std::vector<Block> blocks;
  int live_threads = 0;
  int arrived = 0;  ///< live threads only
  int phase = 0;
  Waiters waiters;
};

/// Runs every thread of a launch to its end, in an order that `seed` decides.
void run_grid(const Kernel& kernel, const Parameter* parameters, const Geometry& geometry, std::uint64_t seed);

/// The geometry of the running launch.
const Geometry& geometry();
/// The source of the launch's choices.
Random& random();
/// The running thread.
Thread& self();
/// Block `rank` of this cluster. Fails unless it has started and not ended.
Block& peer(int rank, const char* instruction);
/// Whether `pointer` is in this block's shared memory.
bool is_shared(const void* pointer);

/// Suspends this thread until `waiters` is woken. A deadlock report prints `awaited` with the format `awaits`.
void suspend(Waiters& waiters, const char* awaits, long awaited = 0);
/// Lets all of `waiters` run again, and empties the list.
void wake(Waiters& waiters);
/// Lets a thread of any block run.
void yield();
/// Like `suspend`, for a thread that seems to loop on global memory: it goes on after `wake_spinners`, or when nothing
/// else can.
void spin(const char* awaits, long awaited);
void wake_spinners();

/// Gathers `operands` from the whole warp. The last lane to come gets them all, and may finish the instruction for
/// every lane before any runs again; the others get none.
std::span<void* const> gather_warp(const char* instruction, void* operands);
/// Ends a phase of the cluster barrier if every live thread has arrived.
void release_cluster_if_complete(Cluster& cluster);

/// Fails unless `bytes` bytes at `address` are allocated and aligned to their size.
void check_access(const char* instruction, const void* address, int bytes);
/// Reports a fault of the kernel, with the running thread and its stack, and ends the process.
[[noreturn, gnu::format(printf, 1, 2)]] void fail(const char* format, ...);

}  // namespace emu
