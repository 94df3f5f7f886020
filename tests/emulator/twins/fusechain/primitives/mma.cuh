#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

enum class Operands { f16, bf16, tf32, f8e4m3, f8e5m2 };

template <bool Transpose>
inline void load_matrices(u32 (&matrix)[4], const void* shared_row) {
  emu::load_matrices(matrix, shared_row, Transpose);
}

template <Operands Type>
inline void warp_mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  emu::warp_mma(static_cast<emu::Operands>(Type), d, a, b0, b1);
}

// Sets the unspecified bits, so that relying on them shows.
inline u32 round_to_tf32(float value) { return (to_bits(value) + (value == value ? 0x1000 : 0)) | 0x1FFF; }

}  // namespace fc
