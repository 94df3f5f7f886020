// Threads, barriers and scalar instructions. Like every header in this folder, it has a host twin that lets the tests
// run kernels on a CPU, so nothing outside the folder may use inline PTX or a CUDA built-in.
#pragma once

#define FC_DEVICE __device__ __forceinline__
#define FC_KERNEL(threads, blocks_per_sm) extern "C" __global__ void __launch_bounds__(threads, blocks_per_sm)
// Defines `name()` as a positive int that is the kernel's parameter number `position`. Any function can then read it
// from the constant bank, as cheaply as a literal, without its being passed down.
#define FC_SIZE(name, kernel, position)                                       \
  FC_DEVICE int name() {                                                      \
    int value;                                                                \
    asm("ld.param.s32 %0, [" #kernel "_param_" #position "];" : "=r"(value)); \
    __builtin_assume(value > 0);                                              \
    return value;                                                             \
  }

namespace fc {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

FC_DEVICE int thread_index() { return threadIdx.x; }
FC_DEVICE int block_index() { return blockIdx.x; }
// Tells the compiler that the whole warp, which takes part, has the same value.
FC_DEVICE int warp_uniform(int value) { return __shfl_sync(~0U, value, 0); }

// A launch may start while the one before it ends. Every kernel calls this before it touches global memory: it waits
// for all that the earlier launch wrote, and lets the next one start in turn.
FC_DEVICE void follow_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;\n griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// The block's dynamic shared memory, aligned to 1024 bytes.
FC_DEVICE char* shared_memory() {
  extern __shared__ __align__(1024) char dynamic_shared[];
  return dynamic_shared;
}

// Waits until `Threads` threads, in whole warps, have reached barrier `Id`.
template <int Threads, int Id = 0>
FC_DEVICE void sync_threads() {
  asm volatile("bar.sync %0, %1;" ::"n"(Id), "n"(Threads) : "memory");
}
FC_DEVICE void sync_warp() { __syncwarp(); }
// The whole warp takes part in these two.
FC_DEVICE bool any_lane(bool condition) { return __any_sync(~0U, condition); }
FC_DEVICE float shuffle_xor(float value, int lane_mask) { return __shfl_xor_sync(~0U, value, lane_mask); }

// Ends the kernel as a failed assertion does: the driver prints the message, and the context is lost.
FC_DEVICE void reject_index() { __assertfail("index out of range", "fusechain", 0, "fused kernel", 1); }

// Towards zero, and at most to the ends of the type. Not for NaN.
FC_DEVICE int truncate_to_int(float x) { return __float2int_rz(x); }
FC_DEVICE i64 truncate_to_i64(float x) { return __float2ll_rz(x); }

// Hides a value's origin, so that the compiler recomputes what derives from it instead of keeping that in registers.
FC_DEVICE u32 opaque(u32 value) {
  asm volatile("" : "+r"(value));
  return value;
}
// For one below 256, on which the compiler would otherwise work in 8 bits, with a mask for each step.
FC_DEVICE u32 opaque_byte(u32 value) {
  value = opaque(value);
  __builtin_assume(value < 256);
  return value;
}

FC_DEVICE u32 to_bits(float value) { return __float_as_uint(value); }
FC_DEVICE float from_bits(u32 bits) { return __uint_as_float(bits); }

// The low, or the high, 16 bits of each word, the first's lowest.
FC_DEVICE u32 low_halves(u32 first, u32 second) { return __byte_perm(first, second, 0x5410); }
FC_DEVICE u32 high_halves(u32 first, u32 second) { return __byte_perm(first, second, 0x7632); }

// Both round to nearest even.
FC_DEVICE u32 pack_f16(float low, float high) {
  u32 pair;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
FC_DEVICE u32 pack_bf16(float low, float high) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}
// (x - y) * z, for both halves of each: sm_90.
FC_DEVICE u32 scale_difference_f16(u32 x, u32 y, u32 z) {
  asm("sub.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(x) : "r"(z));
  return x;
}
FC_DEVICE u32 scale_difference_bf16(u32 x, u32 y, u32 z) {
  asm("sub.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(y));
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(x) : "r"(z));
  return x;
}
FC_DEVICE float unpack_f16(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

// Never fused with a multiplication before it. A value less its group's mean or peak must be the rounded value that the
// statistic saw, or a constant group would not give zero and a large one could overflow an exponential.
FC_DEVICE float subtract(float a, float b) { return __fsub_rn(a, b); }

// Makes -0 into 0, and any NaN into 0x7FFFFFFF.
FC_DEVICE float canonical(float x) {
  asm("add.rn.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
}

// Within 2 ulps; subnormal operands and results count as zero.
FC_DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
FC_DEVICE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
// Within 2 ulps over the whole range.
FC_DEVICE float fast_divide(float a, float b) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FC_DEVICE float fast_square_root(float x) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
FC_DEVICE float reciprocal_square_root(float x) { return rsqrtf(x); }

// NaN if either operand is.
FC_DEVICE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
FC_DEVICE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}

}  // namespace fc
