#pragma once

#include "fusechain/primitives/memory.cuh"

#define FC_GRID_CONSTANT const

namespace fc {

struct alignas(128) TensorMap {
  emu::TensorMap fields;
};

class Barrier {
 public:
  void init(int arrivals) { emu::mbarrier_init(this, arrivals); }
  void arrive() { emu::mbarrier_arrive(this, 0); }
  void arrive_expecting(int bytes) { emu::mbarrier_arrive(this, bytes); }
  void arrive_at(int rank) { emu::mbarrier_arrive_at(this, rank); }
  void wait(u32 parity) { emu::mbarrier_wait(this, parity); }
  u32 address() const { return emu::shared_address(this); }

 private:
  u64 state_;
};

inline void publish_barriers() {}
inline void fence_async_proxy() {}

inline void prefetch_map(const TensorMap&) {}
inline void prefetch_box(const TensorMap&, int, int, int) {}
inline void load_box(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z) {
  emu::load_box(shared, map.fields, &barrier, {x, y, z}, 3);
}
inline void load_box(void* shared, const TensorMap& map, Barrier& barrier, const int (&at)[5]) {
  emu::load_box(shared, map.fields, &barrier, at, 5);
}
inline void load_box_once(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z) {
  load_box(shared, map, barrier, x, y, z);
}
inline void load_box_once(void* shared, const TensorMap& map, Barrier& barrier, const int (&at)[5]) {
  load_box(shared, map, barrier, at);
}
inline void multicast_box(void* shared, const TensorMap& map, Barrier& barrier, int x, int y, int z, u16 ranks) {
  emu::multicast_box(shared, map.fields, &barrier, x, y, z, ranks);
}

using WindowTap = emu::WindowTap;

inline void load_windows(void* shared, const TensorMap& map, Barrier& barrier, const WindowTap& at) {
  emu::load_windows(shared, map.fields, &barrier, at);
}
inline void multicast_windows(void* shared, const TensorMap& map, Barrier& barrier, const WindowTap& at, u16 ranks) {
  emu::multicast_windows(shared, map.fields, &barrier, at, ranks);
}

}  // namespace fc
