// mbarriers and TMA loads. A box is garbage from its issue until some thread needs the phase that counts it.
#include <cstdint>
#include <cstring>

#include "emulator/machine/swizzle.hpp"
#include "emulator/machine/threads.hpp"

namespace emu {
namespace {

// Stands in shared memory for the state, which is kept aside.
constexpr std::uint64_t kInitialised = 0xFFFFBA44FFFF1E45;
constexpr std::int64_t kMaxCount = (1 << 20) - 1;

MBarrier& find_barrier(Block& block, unsigned address) {
  if (std::memcmp(block.shared + (address - kSharedBase), &kInitialised, sizeof kInitialised) != 0) {
    fail("mbarrier %u of block %d is not initialised, or was overwritten", address, block.index);
  }
  return block.mbarriers[address];
}

std::int64_t bytes_of(const Box& box) { return std::int64_t{kLineBytes} * box.map.box[1] * box.map.box[2]; }

std::uint32_t round_to_nearest_even_tf32(std::uint32_t bits) {
  if ((bits & 0x7F800000) == 0x7F800000) return bits;
  return (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFU;
}

/// Moves on to the next line of a box: through its rows and planes, or from window to window.
void advance(const Box& box, std::array<int, 5>& at) {
  const TensorMap& map = box.map;
  if (!map.has_windows) {
    if (++at[1] == box.start[1] + map.box[1]) at[1] = box.start[1], ++at[2];
    return;
  }
  for (int d = 0; d < 3; ++d) {
    if ((at[d + 1] += map.steps[d]) <= map.last_start[d]) return;
    at[d + 1] = map.first_start[d];
  }
  ++at[4];
}

std::uint32_t element_at(const Box& box, const std::array<int, 5>& at) {
  const TensorMap& map = box.map;
  const char* address = map.base;
  for (int d = 0; d < 5; ++d) {
    const int position = at[d] + box.tap[d];
    if (position < 0 || position >= map.extents[d]) return 0;
    address += position * map.byte_strides[d];
  }
  std::uint32_t bits = 0;
  std::memcpy(&bits, address, map.byte_strides[0]);
  return map.round_to_tf32 ? round_to_nearest_even_tf32(bits) : bits;
}

void land(const Box& box, Block& block) {
  const auto element_bytes = static_cast<unsigned>(box.map.byte_strides[0]);
  std::array<int, 5> at = box.start;
  for (unsigned address = box.address; address < box.address + bytes_of(box); advance(box, at)) {
    for (at[0] = box.start[0]; at[0] < box.start[0] + box.map.box[0]; ++at[0], address += element_bytes) {
      const std::uint32_t bits = element_at(box, at);
      std::memcpy(block.shared + (swizzle(address) - kSharedBase), &bits, element_bytes);
    }
  }
}

bool end_phase_if_complete(MBarrier& barrier) {
  if (barrier.missing_arrivals != 0 || barrier.missing_bytes != 0) return false;
  barrier.missing_arrivals = barrier.arrivals;
  barrier.parity ^= 1;
  wake(barrier.waiters);
  return true;
}

void land_until_phase_ends(MBarrier& barrier, Block& block) {
  while (!barrier.in_flight.empty()) {
    land(barrier.in_flight.front(), block);
    barrier.missing_bytes -= bytes_of(barrier.in_flight.front());
    barrier.in_flight.erase(barrier.in_flight.begin());
    if (end_phase_if_complete(barrier)) return;
  }
}

void arrive(Block& block, unsigned address, int expected_bytes) {
  MBarrier& barrier = find_barrier(block, address);
  if (barrier.missing_arrivals == 0)
    fail("mbarrier %u gets more than %d arrivals in a phase", address, barrier.arrivals);
  barrier.missing_bytes += expected_bytes;
  if (barrier.missing_bytes > kMaxCount) fail("mbarrier %u expects more bytes than it can count", address);
  --barrier.missing_arrivals;
  end_phase_if_complete(barrier);
}

void send(const Box& box, Block& block, unsigned barrier_address) {
  const unsigned offset = box.address - kSharedBase;
  if (offset % (8 * kLineBytes) != 0) fail("a swizzled box at shared offset %u, which is no multiple of 1024", offset);
  if (offset + bytes_of(box) > geometry().shared_bytes) fail("a box at offset %u overruns shared memory", offset);
  if (box.start[0] * box.map.byte_strides[0] % 16 != 0) fail("a box starts at x = %d, between 16 bytes", box.start[0]);
  std::memset(block.shared + offset, kGarbageByte, bytes_of(box));
  MBarrier& barrier = find_barrier(block, barrier_address);
  barrier.in_flight.push_back(box);
  if (!barrier.waiters.empty()) land_until_phase_ends(barrier, block);
}

void multicast(const Box& box, void* barrier, unsigned ranks) {
  for (int rank = 0; ranks >> rank != 0; ++rank) {
    if ((ranks >> rank & 1) != 0) send(box, peer(rank, "a multicast"), shared_address(barrier));
  }
}

Box tiled_box(void* shared, const TensorMap& map, const std::array<int, 5>& at, int rank) {
  if (rank != map.rank) fail("a copy of rank %d from a map of rank %d", rank, map.rank);
  if (map.has_windows) fail("a tiled copy from an im2col map");
  return {shared_address(shared), map, at};
}

Box box_of_windows(void* shared, const TensorMap& map, const WindowTap& at) {
  if (!map.has_windows) fail("an im2col copy from a tiled map");
  const Box box = {
      shared_address(shared), map, {at.channel, at.x, at.y, at.z, at.image}, {0, at.tap_x, at.tap_y, at.tap_z}};
  for (int d = 0; d < 3; ++d) {
    const int start = box.start[d + 1];
    if (start < map.first_start[d] || start > map.last_start[d]) fail("a window starts at %d, past a corner", start);
    if (box.tap[d + 1] > 31) fail("a tap lies %d pixels into its window", box.tap[d + 1]);
  }
  return box;
}

}  // namespace

void mbarrier_init(void* barrier, int arrivals) {
  if (arrivals < 1 || arrivals > kMaxCount) fail("an mbarrier cannot count %d arrivals", arrivals);
  MBarrier& state = self().block->mbarriers[shared_address(barrier)];
  if (!state.waiters.empty() || !state.in_flight.empty()) fail("an mbarrier is initialised while in use");
  store(barrier, &kInitialised, sizeof kInitialised, true);
  state = {};
  state.arrivals = state.missing_arrivals = arrivals;
}

void mbarrier_arrive(void* barrier, int expected_bytes) {
  arrive(*self().block, shared_address(barrier), expected_bytes);
}

void mbarrier_arrive_at(void* barrier, int rank) { arrive(peer(rank, "arrive_at"), shared_address(barrier), 0); }

void mbarrier_wait(void* barrier, unsigned parity) {
  if (parity > 1) fail("an mbarrier wait for parity %u", parity);
  const unsigned address = shared_address(barrier);
  MBarrier& state = find_barrier(*self().block, address);
  if (state.parity == parity) land_until_phase_ends(state, *self().block);
  // A thread that sleeps through two phases has missed its own, as on the GPU.
  while (state.parity == parity) suspend(state.waiters, "mbarrier %ld", address);
}

void load_box(void* shared, const TensorMap& map, void* barrier, const int (&at)[5], int rank) {
  send(tiled_box(shared, map, std::to_array(at), rank), *self().block, shared_address(barrier));
}

void multicast_box(void* shared, const TensorMap& map, void* barrier, int x, int y, int z, unsigned ranks) {
  multicast(tiled_box(shared, map, {x, y, z}, 3), barrier, ranks);
}

void load_windows(void* shared, const TensorMap& map, void* barrier, const WindowTap& at) {
  send(box_of_windows(shared, map, at), *self().block, shared_address(barrier));
}

void multicast_windows(void* shared, const TensorMap& map, void* barrier, const WindowTap& at, unsigned ranks) {
  multicast(box_of_windows(shared, map, at), barrier, ranks);
}

}  // namespace emu
