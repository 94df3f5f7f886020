// The host twin of templates/fusechain/primitives/base.cuh, which says what each primitive means. So for the others.
#pragma once

#include "instructions.hpp"

#define FC_DEVICE inline
#define FC_KERNEL(threads, blocks_per_sm)                           \
  constexpr int kEmulatedLaunchBounds[] = {threads, blocks_per_sm}; \
  static void
#define FC_SIZE(name, kernel, position) \
  inline int name() { return emu::launch_parameters[position].size; }

// The math library, declared here because <cmath> would take longer to compile than most kernels.
extern "C" {
using Unary = float(float);
Unary acosf, acoshf, asinf, asinhf, atanf, atanhf, cbrtf, ceilf, cosf, coshf, erfcf, erff, exp2f, expf, expm1f, fabsf;
Unary floorf, lgammaf, log10f, log1pf, log2f, logf, rintf, roundf, sinf, sinhf, sqrtf, tanf, tanhf, tgammaf, truncf;
using Binary = float(float, float);
Binary atan2f, copysignf, fmaxf, fminf, fmodf, hypotf, nextafterf, powf, remainderf;
float fmaf(float, float, float);
}

namespace fc {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

using emu::block_index;
using emu::reject_index;
using emu::shared_memory;
using emu::shuffle_xor;
using emu::thread_index;

template <int Threads, int Id = 0>
inline void sync_threads() {
  static_assert(Threads > 0 && Threads % emu::kLanes == 0 && Id >= 0 && Id < 16);
  emu::sync_threads(Id, Threads);
}
inline void sync_warp() { emu::sync_warp("sync_warp"); }

inline int truncate_to_int(float x) { return x >= 0x1p31F ? ~0U >> 1 : static_cast<int>(fmaxf(x, -0x1p31F)); }
inline i64 truncate_to_i64(float x) { return x >= 0x1p63F ? ~0ULL >> 1 : static_cast<i64>(fmaxf(x, -0x1p63F)); }

inline u32 opaque(u32 value) { return value; }
inline u32 opaque_byte(u32 value) { return value; }

inline u32 to_bits(float value) { return __builtin_bit_cast(u32, value); }
inline float from_bits(u32 bits) { return __builtin_bit_cast(float, bits); }

inline u32 low_halves(u32 first, u32 second) { return (first & 0xFFFF) | second << 16; }
inline u32 high_halves(u32 first, u32 second) { return first >> 16 | (second & 0xFFFF0000); }

inline u32 pack_f16(float low, float high) { return emu::to_f16(low) | emu::to_f16(high) << 16; }
inline u32 pack_bf16(float low, float high) { return emu::to_bf16(low) | emu::to_bf16(high) << 16; }
inline u32 scale_difference_f16(u32 x, u32 y, u32 z) {
  const auto half = [](u16 a, u16 b, u16 c) -> u32 {
    return emu::to_f16(emu::from_f16(emu::to_f16(emu::from_f16(a) - emu::from_f16(b))) * emu::from_f16(c));
  };
  return half(x, y, z) | half(x >> 16, y >> 16, z >> 16) << 16;
}
inline u32 scale_difference_bf16(u32 x, u32 y, u32 z) {
  const auto half = [](u32 a, u32 b, u32 c) -> u32 {
    return emu::to_bf16(from_bits(emu::to_bf16(from_bits(a << 16) - from_bits(b << 16)) << 16) * from_bits(c << 16));
  };
  return half(x, y, z) | half(x >> 16, y >> 16, z >> 16) << 16;
}
inline float unpack_f16(u16 bits) { return emu::from_f16(bits); }

namespace detail {

inline float flush_subnormal(float x) { return fabsf(x) < 0x1p-126F ? copysignf(0, x) : x; }

}  // namespace detail

inline float fast_exp2(float x) { return detail::flush_subnormal(exp2f(x)); }
inline float fast_reciprocal(float x) { return detail::flush_subnormal(1 / detail::flush_subnormal(x)); }
inline float canonical(float x) { return x == x ? x + 0.0F : from_bits(0x7FFFFFFF); }
inline float subtract(float a, float b) { return a - b; }
// Like the instruction, it multiplies by a reciprocal, so that a / a need not be 1.
inline float fast_divide(float a, float b) { return fabsf(b) > 0x1p-100F && fabsf(b) < 0x1p100F ? a * (1 / b) : a / b; }
inline float fast_square_root(float x) { return x > 0 && x < 0x1p127F ? x * (1 / sqrtf(x)) : sqrtf(x); }
inline float reciprocal_square_root(float x) { return 1 / sqrtf(x); }

inline float minimum(float a, float b) { return a != a || a < b ? a : b; }
inline float maximum(float a, float b) { return a != a || a > b ? a : b; }

inline int warp_uniform(int value) {
  for (int bit = 1; bit < 32; bit *= 2) {
    const u32 other = to_bits(shuffle_xor(from_bits(static_cast<u32>(value)), bit));
    if ((thread_index() & bit) != 0) value = static_cast<int>(other);
  }
  return value;
}
inline void follow_previous_launch() {}
inline bool any_lane(bool condition) {
  float count = condition ? 1.0F : 0.0F;
  for (int bit = 1; bit < 32; bit *= 2) count += shuffle_xor(count, bit);
  return count > 0;
}

}  // namespace fc
