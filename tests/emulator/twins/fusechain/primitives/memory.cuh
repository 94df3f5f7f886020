#pragma once

#include "fusechain/primitives/base.cuh"

namespace fc {

template <int Bytes>
struct alignas(Bytes < 4 ? 4 : Bytes) Words {
  static_assert(Bytes == 1 || Bytes == 2 || Bytes == 4 || Bytes == 8 || Bytes == 16);
  u32 word[(Bytes + 3) / 4];
};

enum class Reuse { likely, none, nearby };

namespace detail {

using emu::shared_address;

}  // namespace detail

template <int Bytes, Reuse R = Reuse::likely>
inline Words<Bytes> load_words(const void* address) {
  Words<Bytes> words{};
  emu::load(&words, address, Bytes, R == Reuse::likely);
  return words;
}

template <int Bytes, Reuse R = Reuse::likely>
inline void store_words(void* address, const Words<Bytes>& words) {
  emu::store(address, &words, Bytes, R == Reuse::likely);
}

template <int Bytes>
inline void copy_async(void* shared, const void* global, bool valid) {
  static_assert(Bytes == 4 || Bytes == 8 || Bytes == 16);
  emu::copy_async(shared, global, Bytes, valid);
}
using emu::commit_copies;
template <int Pending>
inline void wait_copies() {
  emu::wait_copies(Pending);
}

inline void prefetch_to_l1(const void*) {}
inline void prefetch_to_l2(const void*) {}

inline void post_words(void* global, const Words<16>& words) { emu::post_words(global, words.word); }
inline Words<16> poll_words(const void* global) {
  Words<16> words;
  emu::poll_words(words.word, global);
  return words;
}

}  // namespace fc
