#pragma once

#include "fusechain/primitives/mma.cuh"

#define FC_WGMMA_WIDTH(...)

namespace fc {

template <int Registers>
inline void shrink_registers() {
  static_assert(Registers >= 24 && Registers <= 256 && Registers % 8 == 0);
  emu::sync_warpgroup("setmaxnreg");
}
template <int Registers>
inline void grow_registers() {
  shrink_registers<Registers>();
}

inline u64 matrix_descriptor(const void* shared, int panel_bytes = 16) {
  const u64 start = (emu::shared_address(shared) & 0x3FFFF) >> 4;
  return start | u64(panel_bytes >> 4) << 16 | u64{1024 >> 4} << 32 | u64{1} << 62;
}

inline u64 plain_descriptor(const void* shared) {
  return (emu::shared_address(shared) & 0x3FFFF) >> 4 | u64{128 >> 4} << 32;
}

using emu::wgmma_commit;
using emu::wgmma_fence;
template <int Pending>
inline void wgmma_wait() {
  emu::wgmma_wait(Pending);
}

template <int N>
inline void pin(float (&)[N]) {}

template <Operands Type, int N, bool MnMajorA, bool MnMajorB>
inline void warpgroup_mma(float (&d)[N / 2], u64 a, u64 b, bool accumulate) {
  static_assert(N % 8 == 0 && N <= 256 && (Type != Operands::tf32 || !(MnMajorA || MnMajorB)));
  emu::wgmma_issue({static_cast<emu::Operands>(Type), N, d, accumulate, b, MnMajorB, a, MnMajorA, {}});
}

template <Operands Type, int N, bool MnMajorB = false>
inline void warpgroup_mma(float (&d)[N / 2], u32 a0, u32 a1, u32 a2, u32 a3, u64 b, bool accumulate) {
  static_assert(N % 8 == 0 && N <= 256 && (Type != Operands::tf32 || !MnMajorB));
  emu::wgmma_issue({static_cast<emu::Operands>(Type), N, d, accumulate, b, MnMajorB, 0, false, {a0, a1, a2, a3}});
}

}  // namespace fc
