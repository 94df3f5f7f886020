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

// Describes a K-major operand without a swizzle, whose rows are 16 bytes apart and start at any multiple of 16. Adding
// n << 16 says that the second half of an instruction's K lies 16 n bytes after the first.
FC_DEVICE u64 plain_descriptor(const void* shared) {
  return (detail::shared_address(shared) & 0x3FFFF) >> 4 | u64{128 >> 4} << 32;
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

namespace detail {

template <int N>
struct Wgmma;

// Inline PTX names every register, so each width needs its own text. A kernel defines those that it uses with
// FC_WGMMA_WIDTH: D lists the accumulators, and i0 to i6 are the operand numbers that follow them.
// clang-format off
#define FC_WGMMA(shape, predicate, operands) \
  "{ .reg .pred p; setp.ne.b32 p, %" #predicate ", 0;\n  wgmma.mma_async.sync.aligned.m64n" shape operands "; }"
#define FC_WGMMA_WIDTH(N, D, i0, i1, i2, i3, i4, i5, i6, ...)                                                         \
  template <>                                                                                                         \
  struct fc::detail::Wgmma<N> {                                                                                       \
    template <Operands Type, int MnMajorA, int MnMajorB>                                                              \
    static FC_DEVICE void from_shared(float (&d)[N / 2], u64 a, u64 b, int accumulate) {                              \
      if constexpr (Type == Operands::tf32)                                                                           \
        asm volatile(FC_WGMMA(#N "k8.f32.tf32.tf32", i2, " {" D "}, %" #i0 ", %" #i1 ", p, 1, 1")                     \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate));                                                \
      else if constexpr (Type == Operands::f8e4m3)                                                                    \
        asm volatile(FC_WGMMA(#N "k32.f32.e4m3.e4m3", i2, " {" D "}, %" #i0 ", %" #i1 ", p, 1, 1")                    \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate));                                                \
      else if constexpr (Type == Operands::f8e5m2)                                                                    \
        asm volatile(FC_WGMMA(#N "k32.f32.e5m2.e5m2", i2, " {" D "}, %" #i0 ", %" #i1 ", p, 1, 1")                    \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate));                                                \
      else if constexpr (Type == Operands::bf16)                                                                      \
        asm volatile(FC_WGMMA(#N "k16.f32.bf16.bf16", i2, " {" D "}, %" #i0 ", %" #i1 ", p, 1, 1, %" #i3 ", %" #i4)   \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate), "n"(MnMajorA), "n"(MnMajorB));                  \
      else                                                                                                            \
        asm volatile(FC_WGMMA(#N "k16.f32.f16.f16", i2, " {" D "}, %" #i0 ", %" #i1 ", p, 1, 1, %" #i3 ", %" #i4)     \
                     : __VA_ARGS__ : "l"(a), "l"(b), "r"(accumulate), "n"(MnMajorA), "n"(MnMajorB));                  \
    }                                                                                                                 \
    template <Operands Type, int MnMajorB>                                                                            \
    static FC_DEVICE void from_registers(float (&d)[N / 2], u32 a0, u32 a1, u32 a2, u32 a3, u64 b, int accumulate) {  \
      if constexpr (Type == Operands::tf32)                                                                           \
        asm volatile(FC_WGMMA(#N "k8.f32.tf32.tf32", i5,                                                              \
                              " {" D "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", p, 1, 1")                \
                     : __VA_ARGS__ : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b), "r"(accumulate));                    \
      else if constexpr (Type == Operands::f16)                                                                       \
        asm volatile(FC_WGMMA(#N "k16.f32.f16.f16", i5,                                                               \
                              " {" D "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", p, 1, 1, %" #i6)         \
                     : __VA_ARGS__ : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b), "r"(accumulate), "n"(MnMajorB));     \
      else                                                                                                            \
        asm volatile(FC_WGMMA(#N "k16.f32.bf16.bf16", i5,                                                             \
                              " {" D "}, {%" #i0 ", %" #i1 ", %" #i2 ", %" #i3 "}, %" #i4 ", p, 1, 1, %" #i6)         \
                     : __VA_ARGS__ : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "l"(b), "r"(accumulate), "n"(MnMajorB));     \
    }                                                                                                                 \
  };

#define FC_D4(i) "+f"(d[i]), "+f"(d[(i) + 1]), "+f"(d[(i) + 2]), "+f"(d[(i) + 3])
#define FC_D8(i) FC_D4(i), FC_D4((i) + 4)
#define FC_D16(i) FC_D8(i), FC_D8((i) + 8)
#define FC_D32(i) FC_D16(i), FC_D16((i) + 16)
#define FC_D64(i) FC_D32(i), FC_D32((i) + 32)
// clang-format on

}  // namespace detail

// d (+)= a * b for 64 rows and N columns over 32 bytes of K, both operands in shared memory.
// N is a multiple of 8 up to 256.
template <Operands Type, int N, bool MnMajorA, bool MnMajorB>
FC_DEVICE void warpgroup_mma(float (&d)[N / 2], u64 a, u64 b, bool accumulate) {
  detail::Wgmma<N>::template from_shared<Type, MnMajorA, MnMajorB>(d, a, b, accumulate);
}

// The same with A in registers, laid out per warp as for `warp_mma`.
template <Operands Type, int N, bool MnMajorB = false>
FC_DEVICE void warpgroup_mma(float (&d)[N / 2], u32 a0, u32 a1, u32 a2, u32 a3, u64 b, bool accumulate) {
  detail::Wgmma<N>::template from_registers<Type, MnMajorB>(d, a0, a1, a2, a3, b, accumulate);
}

}  // namespace fc
