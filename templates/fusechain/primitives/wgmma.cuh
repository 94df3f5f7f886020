// Warpgroup-wide tensor-core instructions: sm_90a only.
#pragma once

#include "fusechain/primitives/mma.cuh"

namespace fc {

// Moves registers between warpgroups. All four warps take part.
template <int Registers>
FC_DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}
template <int Registers>
FC_DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// Describes an operand made of 128-byte lines with the 128-byte swizzle, in which groups of 8 lines are adjacent.
// A K-major operand has one line per row. An MN-major one (16-bit only) has one line per k, holding 64 rows, and its
// next 64 rows start `panel_bytes` later. Adding n to a descriptor moves its start by 16 n bytes.
FC_DEVICE u64 matrix_descriptor(const void* shared, int panel_bytes = 16) {
  const u64 start = (detail::shared_address(shared) & 0x3FFFF) >> 4;
  return start | u64(panel_bytes >> 4) << 16 | u64{1024 >> 4} << 32 | u64{1} << 62;
}

// Precedes a batch of wgmma instructions whose registers were touched by anything else, or whose shape changes.
FC_DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
FC_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int Pending>
FC_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

// Keeps the compiler from moving uses of the accumulators across this point.
template <int N>
FC_DEVICE void pin(float (&d)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+f"(d[i])::"memory");
}

// clang-format off
// Inline PTX names every register, so each width is spelled out. The inputs come first, as read-write operands, which
// gives them the same numbers in every width: %0 to %3 are A, %4 is B, %5 says whether to accumulate.
#define FC_BIND4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define FC_BIND16(i) FC_BIND4(i), FC_BIND4((i) + 4), FC_BIND4((i) + 8), FC_BIND4((i) + 12)
#define FC_BIND32(i) FC_BIND16(i), FC_BIND16((i) + 16)
#define FC_TEN(t) ",%" #t "0,%" #t "1,%" #t "2,%" #t "3,%" #t "4,%" #t "5,%" #t "6,%" #t "7,%" #t "8,%" #t "9"
#define FC_FIRST30 "%0,%1,%2,%3,%4,%5,%6,%7,%8,%9" FC_TEN(1) FC_TEN(2)
#define FC_FIRST60 FC_FIRST30 FC_TEN(3) FC_TEN(4) FC_TEN(5)
#define FC_FIRST120 FC_FIRST60 FC_TEN(6) FC_TEN(7) FC_TEN(8) FC_TEN(9) FC_TEN(10) FC_TEN(11)
// clang-format on

// d (+)= a * b for 64 rows and N columns over 32 bytes of K, both operands in shared memory.
// N is 16, 32, 64, 128, 192 or 256.
template <Operands Type, int N, bool MnMajorA, bool MnMajorB>
FC_DEVICE void warpgroup_mma(float (&d)[N / 2], u64 a, u64 b, bool accumulate);

// The same with A in registers, laid out per warp as for `warp_mma`, and a K-major B.
template <Operands Type, int N>
FC_DEVICE void warpgroup_mma(float (&d)[N / 2], u32 a0, u32 a1, u32 a2, u32 a3, u64 b, bool accumulate);

}  // namespace fc
