// Storage types. Kernels compute in float, int or i64; these convert runs of elements to and from the words that memory
// moves.
#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

struct Half {
  u16 bits;
};
struct BFloat16 {
  u16 bits;
};
struct Float8E4 {
  u8 bits;
};
struct Float8E5 {
  u8 bits;
};
struct Bool {
  u8 byte;
};

template <class A, class B>
inline constexpr bool kSame = false;
template <class A>
inline constexpr bool kSame<A, A> = true;

template <class T>
inline constexpr bool kIsInteger = kSame<T, i64> || kSame<T, int> || kSame<T, i8> || kSame<T, u8>;

namespace detail {

template <class T, bool = kIsInteger<T>>
struct Computed {
  using Type = float;
};
template <class T>
struct Computed<T, true> {
  using Type = decltype(+T{});
};

// To nearest even. Only sm_89 and later have instructions for this, and theirs never give an infinity.
template <int FractionBits, u32 Largest>
FC_DEVICE u32 to_float8(float value) {
  constexpr int kDropped = 23 - FractionBits;
  constexpr u32 kRebias = (128 - (64 >> FractionBits)) << 23;
  // Adding this leaves a subnormal's bits at the end of the sum.
  constexpr u32 kAligner = kRebias + ((kDropped + 1) << 23);
  const u32 bits = to_bits(value) & 0x7FFFFFFF;
  const u32 normal = (bits - kRebias + (1U << (kDropped - 1)) - 1 + (bits >> kDropped & 1)) >> kDropped;
  const u32 magnitude = bits < kRebias + (1U << 23) ? to_bits(from_bits(bits) + from_bits(kAligner)) - kAligner
                        : normal < Largest          ? normal
                                                    : Largest;
  return (value == value ? magnitude : 0x7F) | (to_bits(value) >> 24 & 0x80);
}

FC_DEVICE float from_e4m3(u32 byte) {
  const float value = unpack_f16(static_cast<u16>((byte & 0x80) << 8 | (byte & 0x7F) << 7)) * 256;
  return (byte & 0x7F) == 0x7F ? from_bits(0x7FFFFFFF) : value;
}

}  // namespace detail

// What holds a stored T in a register.
template <class T>
using Computed = typename detail::Computed<T>::Type;

template <class T, int Count>
using Packed = Words<Count * sizeof(T)>;

template <class T, int Bytes>
FC_DEVICE Computed<T> element(const Words<Bytes>& words, int i) {
  if constexpr (kSame<T, float>) return from_bits(words.word[i]);
  if constexpr (kSame<T, BFloat16>) return from_bits(i % 2 ? words.word[i / 2] & 0xFFFF0000 : words.word[i / 2] << 16);
  if constexpr (kSame<T, Half>) return unpack_f16(static_cast<u16>(words.word[i / 2] >> i % 2 * 16));
  if constexpr (kSame<T, Float8E4>) return detail::from_e4m3(words.word[i / 4] >> i % 4 * 8);
  if constexpr (kSame<T, Float8E5>) return unpack_f16(static_cast<u16>(words.word[i / 4] >> i % 4 * 8 << 8));
  if constexpr (kSame<T, Bool>) return (words.word[i / 4] >> i % 4 * 8 & 0xFF) != 0;
  if constexpr (kSame<T, i64>) return static_cast<i64>(u64{words.word[2 * i + 1]} << 32 | words.word[2 * i]);
  if constexpr (kSame<T, int>) return static_cast<int>(words.word[i]);
  if constexpr (kSame<T, i8> || kSame<T, u8>) return static_cast<T>(words.word[i / 4] >> i % 4 * 8);
}

template <class T, int Count>
FC_DEVICE Packed<T, Count> pack(const Computed<T> (&values)[Count]) {
  Packed<T, Count> words{};
#pragma unroll
  for (int i = 0; i < Count; i += sizeof(T) == 2 ? 2 : 1) {
    const auto next = values[(i + 1) % Count];
    if constexpr (kSame<T, float>) words.word[i] = to_bits(values[i]);
    if constexpr (kSame<T, BFloat16>) words.word[i / 2] = pack_bf16(values[i], next);
    if constexpr (kSame<T, Half>) words.word[i / 2] = pack_f16(values[i], next);
    if constexpr (kSame<T, Float8E4>) words.word[i / 4] |= detail::to_float8<3, 0x7E>(values[i]) << i % 4 * 8;
    if constexpr (kSame<T, Float8E5>) words.word[i / 4] |= detail::to_float8<2, 0x7C>(values[i]) << i % 4 * 8;
    if constexpr (kSame<T, Bool>) words.word[i / 4] |= static_cast<u32>(values[i] != 0) << i % 4 * 8;
    if constexpr (kSame<T, i64>) words.word[2 * i + 1] = static_cast<u32>(values[i] >> 32);
    if constexpr (kSame<T, i64> || kSame<T, int>) words.word[i * sizeof(T) / 4] = static_cast<u32>(values[i]);
    if constexpr (kSame<T, i8> || kSame<T, u8>) words.word[i / 4] |= (values[i] & 0xFFU) << i % 4 * 8;
  }
  return words;
}

template <class T>
FC_DEVICE float round_to(float value) {
  return element<T>(pack<T, 1>({value}), 0);
}

}  // namespace fc
