// Global memory accesses. Each needs its address aligned to its size.
#pragma once

#include "fusechain/primitives/base.cuh"

namespace fc {

// `Bytes` (1, 2, 4, 8 or 16) bytes in registers; a short one sits in the low bits of its word.
template <int Bytes>
struct alignas(Bytes < 4 ? 4 : Bytes) Words {
  u32 word[(Bytes + 3) / 4];
};

enum class Reuse {
  likely,  // cached normally
  none,    // touched once: first to be evicted
  nearby,  // other warps want the rest of the line, so L2 fetches it whole
};

namespace detail {

template <int Bytes>
struct Builtin;
template <>
struct Builtin<1> {
  using Type = u8;
};
template <>
struct Builtin<2> {
  using Type = u16;
};
template <>
struct Builtin<4> {
  using Type = u32;
};
template <>
struct Builtin<8> {
  using Type = uint2;
};
template <>
struct Builtin<16> {
  using Type = uint4;
};

template <int Bytes, class T>
FC_DEVICE Words<Bytes> to_words(T value) {
  if constexpr (Bytes == 16)
    return {value.x, value.y, value.z, value.w};
  else if constexpr (Bytes == 8)
    return {value.x, value.y};
  else
    return {value};
}

template <int Bytes, class T = typename Builtin<Bytes>::Type>
FC_DEVICE T from_words(const Words<Bytes>& words) {
  if constexpr (Bytes == 16)
    return {words.word[0], words.word[1], words.word[2], words.word[3]};
  else if constexpr (Bytes == 8)
    return {words.word[0], words.word[1]};
  else
    return static_cast<T>(words.word[0]);
}

FC_DEVICE u32 shared_address(const void* pointer) { return static_cast<u32>(__cvta_generic_to_shared(pointer)); }

}  // namespace detail

// With Reuse::likely, the address may also be in shared memory.
template <int Bytes, Reuse R = Reuse::likely>
FC_DEVICE Words<Bytes> load_words(const void* address) {
  using T = typename detail::Builtin<Bytes>::Type;
  const T* typed = static_cast<const T*>(address);
  if constexpr (R == Reuse::nearby && Bytes == 16) {
    uint4 value;
    asm volatile("ld.global.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
                 : "l"(typed));
    return detail::to_words<Bytes>(value);
  } else {
    return detail::to_words<Bytes>(R == Reuse::none ? __ldcs(typed) : *typed);
  }
}

template <int Bytes, Reuse R = Reuse::likely>
FC_DEVICE void store_words(void* address, const Words<Bytes>& words) {
  using T = typename detail::Builtin<Bytes>::Type;
  if constexpr (R == Reuse::none)
    __stcs(static_cast<T*>(address), detail::from_words(words));
  else
    *static_cast<T*>(address) = detail::from_words(words);
}

// Starts copying 4, 8 or 16 bytes to shared memory. Unless `valid`, it writes zeros and does not read `global`.
template <int Bytes>
FC_DEVICE void copy_async(void* shared, const void* global, bool valid) {
  const u32 to = detail::shared_address(shared);
  const int read = valid ? Bytes : 0;
  if constexpr (Bytes == 16) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(global), "r"(read) : "memory");
  } else {
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2, %3;" ::"r"(to), "l"(global), "n"(Bytes), "r"(read)
                 : "memory");
  }
}
// Closes this thread's current group of copies.
FC_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }
// Waits until at most `Pending` of this thread's groups are unfinished.
template <int Pending>
FC_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

FC_DEVICE void prefetch_to_l1(const void* global) { asm volatile("prefetch.global.L1 [%0];" ::"l"(global)); }
FC_DEVICE void prefetch_to_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Writes and reads four words that other running blocks use too. Each word is atomic; nothing else is ordered.
FC_DEVICE void post_words(void* global, const Words<16>& words) {
  asm volatile("st.relaxed.gpu.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(global), "r"(words.word[0]),
               "r"(words.word[1]), "r"(words.word[2]), "r"(words.word[3])
               : "memory");
}
// Callers spin on this, which only a cooperative launch makes safe.
FC_DEVICE Words<16> poll_words(const void* global) {
  Words<16> words;
  asm volatile("ld.relaxed.gpu.global.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words.word[0]), "=r"(words.word[1]), "=r"(words.word[2]), "=r"(words.word[3])
               : "l"(global)
               : "memory");
  return words;
}

}  // namespace fc
