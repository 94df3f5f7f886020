// Warp-wide tensor-core instructions: sm_80 and later. Fragments are laid out as the PTX ISA gives them.
#pragma once

#include "fusechain/primitives/memory.cuh"

namespace fc {

// Only wgmma takes the last two.
enum class Operands { f16, bf16, tf32, f8e4m3, f8e5m2 };

// ldmatrix.x4: four matrices of 8 rows of 16 bytes. Lane l names row l % 8 of matrix l / 8.
template <bool Transpose>
FC_DEVICE void load_matrices(u32 (&matrix)[4], const void* shared_row) {
  const u32 row = detail::shared_address(shared_row);
  if constexpr (Transpose) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrix[0]), "=r"(matrix[1]), "=r"(matrix[2]), "=r"(matrix[3])
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(matrix[0]), "=r"(matrix[1]), "=r"(matrix[2]), "=r"(matrix[3])
                 : "r"(row)
                 : "memory");
  }
}

#define FC_MMA(shape_and_types)                                                                              \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                                                       \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

// d += a * b, 16 x 8 over 32 bytes of K. tf32 operands lose their low 13 bits.
template <Operands Type>
FC_DEVICE void warp_mma(float (&d)[4], const u32 (&a)[4], u32 b0, u32 b1) {
  if constexpr (Type == Operands::f16)
    FC_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  else if constexpr (Type == Operands::bf16)
    FC_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  else
    FC_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

#undef FC_MMA

// To nearest. Ties go to even where one instruction does that, and else away from zero. The low 13 bits of the result
// are unspecified.
FC_DEVICE u32 round_to_tf32(float value) {
  u32 bits;
#if __CUDA_ARCH__ >= 900
  asm("cvt.rn.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#else
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

}  // namespace fc
