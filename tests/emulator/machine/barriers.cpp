// Synchronisation within a warp, a block, a cluster and the grid.
#include <algorithm>
#include <cstring>

#include "emulator/machine/threads.hpp"

namespace emu {
namespace {

// Returns true in the last thread to come, which goes on at once.
bool meet(Meeting& meeting, const char* instruction, int threads, long detail = 0) {
  if (meeting.arrived.empty()) {
    meeting.instruction = instruction;
    meeting.expected = threads;
  }
  if (meeting.instruction != instruction && std::strcmp(meeting.instruction, instruction) != 0) {
    fail("%s while other threads are at %s", instruction, meeting.instruction);
  }
  if (meeting.expected != threads) fail("a barrier counts %d threads here and %d elsewhere", threads, meeting.expected);
  if (std::ssize(meeting.arrived) + 1 < threads) {
    suspend(meeting.arrived, instruction, detail);
    return false;
  }
  wake(meeting.arrived);
  return true;
}

}  // namespace

std::span<void* const> gather_warp(const char* instruction, void* operands) {
  Warp& warp = *self().warp;
  warp.operands[thread_index() % kLanes] = operands;
  if (meet(warp.meeting, instruction, kLanes)) return warp.operands;
  return {};
}

void sync_threads(int id, int threads) {
  // The hardware counts warps, so the lanes of one cannot go to different barriers.
  if (threads < geometry().threads) sync_warp("the rest of the warp at a partial barrier");
  meet(self().block->barriers[id], "barrier %ld", threads, id);
}

void sync_warp(const char* instruction) { gather_warp(instruction, nullptr); }

void sync_warpgroup(const char* instruction) {
  meet(self().block->warpgroups[thread_index() / kWarpgroupThreads], instruction, kWarpgroupThreads);
}

void reject_index() { fail("index out of range"); }

float shuffle_xor(float value, int lane_mask) {
  if (lane_mask < 0 || lane_mask >= kLanes) fail("shuffle_xor with lane mask %d", lane_mask);
  struct Lane {
    float value;
    int mask;
    float result;
  } mine{value, lane_mask, 0};
  const auto lanes = gather_warp("shuffle_xor", &mine);
  for (std::size_t i = 0; i < lanes.size(); ++i) {
    auto& lane = *static_cast<Lane*>(lanes[i]);
    lane.result = static_cast<Lane*>(lanes[i ^ lane.mask])->value;
  }
  return mine.result;
}

void release_cluster_if_complete(Cluster& cluster) {
  if (cluster.arrived == 0 || cluster.arrived < cluster.live_threads) return;
  cluster.arrived = 0;
  ++cluster.phase;
  wake(cluster.waiters);
}

void cluster_arrive() {
  Thread& thread = self();
  if (thread.cluster_arrivals++ != thread.cluster_waits) fail("cluster_arrive twice without a cluster_wait");
  ++thread.block->cluster->arrived;
  release_cluster_if_complete(*thread.block->cluster);
}

void cluster_wait() {
  Thread& thread = self();
  Cluster& cluster = *thread.block->cluster;
  if (++thread.cluster_waits != thread.cluster_arrivals) fail("cluster_wait without a cluster_arrive");
  if (cluster.phase < thread.cluster_waits) suspend(cluster.waiters, "cluster barrier %ld", thread.cluster_waits);
}

void post_words(void* global, const unsigned* words) {
  check_access("post_words", global, 16);
  // Only each word is atomic, so others sometimes get to see a part.
  const std::size_t first = random().below(4);
  const std::size_t pause = random().below(8);
  for (std::size_t i = 0; i < 4; ++i) {
    static_cast<unsigned*>(global)[(first + i) % 4] = words[(first + i) % 4];
    wake_spinners();
    if (i == pause) yield();
  }
}

void poll_words(unsigned* words, const void* global) {
  if (!geometry().cooperative) fail("poll_words spins in a launch that is not cooperative");
  check_access("poll_words", global, 16);
  auto& polled = self().polled;
  if (std::find(polled.begin(), polled.end(), global) != polled.end()) {
    polled.clear();
    spin("post_words at address %#lx", reinterpret_cast<long>(global));
  }
  polled.push_back(global);
  std::memcpy(words, global, 16);
}

}  // namespace emu
