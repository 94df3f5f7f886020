// The sm_90a main loop. One thread feeds a ring of stages with TMA while two warpgroups multiply with wgmma, 64 rows
// each. Unless a cluster divides K, blocks are persistent, so the next tile's first loads overlap this tile's stages.
#pragma once

#include "fusechain/primitives/wgmma.cuh"
#include "fusechain/sources/product/handover.cuh"
#include "fusechain/sources/product/hopper/prologue.cuh"

namespace fc {

template <class L, class P, class A, class B, class Prologue>
class HopperProduct {
  static constexpr bool kIsFloat8 = P::kOperands == Operands::f8e4m3 || P::kOperands == Operands::f8e5m2;
  static constexpr int kLineDepth = P::kOperands == Operands::tf32 ? 32 : kIsFloat8 ? 128 : 64;
  static constexpr int kStepDepth = kLineDepth * A::kLinesOfB;
  static constexpr int kColumns = P::kColumns * B::kSiblings;
  static constexpr int kMultipliedRows = P::kRows * P::kParts;
  // A split B comes as two planes, high and cross, that alternate along the map's batch dimension.
  static constexpr int kPlanes = P::kSplit ? 2 : 1;

  struct Stage {
    char a[kMultipliedRows * A::kSiblings * kLineBytes];
    char b[kPlanes * A::kLinesOfB][kColumns * kLineBytes];
  };

  using Ring = StageRing<P, Stage>;
  using Cursor = typename Ring::Cursor;
  using Tiles = TileOrder<L, P>;
  using Finished = Handover<L, P, Ring>;
  using Accumulators = float[kColumns / 2];

  // The loader is a whole warpgroup only so that it can hand its registers to the others.
  static constexpr int kLoaderRegisters = Finished::kPipelined ? 32 : 40;
  static constexpr int kMultiplierRegisters = Finished::kPipelined ? 136 : 232;
  static constexpr int kStageRegisters = 208;  // in a warpgroup of their own

 public:
  template <class Prepare, class Stages>
  static FC_DEVICE void run(const auto& a, const auto& b, const Prologue& prologue, Prepare& prepare, Stages& stages) {
    if (thread_index() == 0) Finished::init();
    if (thread_index() == Finished::kFirstLoader) {
      for_each_sibling(a, [](const TensorMap& map, int) { prefetch_map(map); });
      for_each_sibling(b, [](const TensorMap& map, int) { prefetch_map(map); });
    }
    sync_threads<Finished::kFirstLoader + 128>();
    // An arrival that publishes more than the barriers would wait for device memory.
    if constexpr (Ring::kSharers > 1) cluster_arrive_relaxed(), cluster_wait();
    if (thread_index() == Finished::kFirstLoader) prefetch_first_steps(a, b);
    follow_previous_launch();
    const int warp_start = warp_uniform(thread_index() & ~31);
    if (warp_start >= Finished::kFirstLoader) {
      shrink_registers<kLoaderRegisters>();
      if (thread_index() == Finished::kFirstLoader) produce(a, b);
      sync_warp();
      Finished::attend_barriers();
    } else if (Finished::kPipelined && warp_start < L::kThreads) {
      grow_registers<kStageRegisters>();
      Finished().finish_tiles(prepare, stages);
    } else {
      grow_registers<kMultiplierRegisters>();
      consume(prologue, prepare, stages);
    }
  }

 private:
  static FC_DEVICE int all_steps() { return digit<kStepDepth>(P::depth() - 1) + 1; }
  static FC_DEVICE int steps_before(int part) { return digit<P::kParts>(part * all_steps()); }
  static FC_DEVICE int first_step() { return steps_before(own_part<P>()); }
  static FC_DEVICE int step_count() {
    return all_steps() % P::kParts == 0 ? steps_before(1) : steps_before(own_part<P>() + 1) - first_step();
  }
  static FC_DEVICE int first_row(const typename L::Point& corner) {
    return P::kParts > 1 ? digit<kMultipliedRows>(P::row(corner)) * kMultipliedRows : P::row(corner);
  }

  // Once the tile's own loads are all in flight, so that a prefetch holds none of them up. It is even, as the split
  // loop takes steps in pairs. The last steps of a short launch are over sooner than a trip to memory.
  static FC_DEVICE int prepare_step() {
    const bool is_short = Tiles::count() <= P::kWave && step_count() <= 2 * P::kStages;
    return step_count() > 2 && P::kQueuedTiles == 0 && !is_short ? (step_count() - 2) / 2 * 2 : 0;
  }

  // A product of few rows is one pass over its weight, which need not wait for the launch that prepares the rows.
  static FC_DEVICE void prefetch_first_steps(const auto& a, const auto& b) {
    const auto corner = L::origin_of(Tiles::locate(Tiles::first()).block);
#pragma unroll 1
    for (int step = 0; step < step_count() && step < P::kStages; ++step) {
      const int k = (first_step() + step) * kStepDepth;
      for_each_sibling(a, [&](const TensorMap& map, int) {
        prefetch_rows<A, kMultipliedRows>(map, k / A::kPacked, first_row(corner), P::batch(corner));
      });
      for_each_sibling(b, [&](const TensorMap& map, int) {
        prefetch_rows<B, P::kColumns>(map, k, P::column(corner), P::batch(corner));
      });
    }
  }

  template <class F, int Rows>
  static FC_DEVICE void prefetch_rows(const TensorMap& map, int k, int top, int z) {
    for (int row = top; F::kIsReadyEarly && row < top + Rows; row += F::kBoxRows) {
      prefetch_box(map, F::kKMajor ? k : row, F::kKMajor ? row : k, z);
    }
  }

  static FC_DEVICE void produce(const auto& a, const auto& b) {
    Cursor at;
    u32 tiles = 0;
    Tiles::for_each([&](const TilePlace<L>& tile) {
      const auto corner = L::origin_of(tile.block);
      Ring::feed(at, tiles++, step_count(), [&](Stage& stage, Barrier& full, int step) {
        const int k = (first_step() + step) * kStepDepth;
        const int batch = P::batch(corner);
        for_each_sibling(a, [&](const TensorMap& map, int i) {
          load_rows<A, kMultipliedRows, P::kClusterColumns>(stage.a + i * kMultipliedRows * kLineBytes, map, full,
                                                            k / A::kPacked, first_row(corner), batch);
        });
#pragma unroll
        for (int line = 0; line < kPlanes * A::kLinesOfB; ++line) {
          for_each_sibling(b, [&](const TensorMap& map, int i) {
            load_rows<B, P::kColumns, P::kClusterRows / P::kParts>(stage.b[line] + i * P::kColumns * kLineBytes, map,
                                                                   full, k + line / kPlanes * kLineDepth,
                                                                   P::column(corner), batch * kPlanes + line % kPlanes);
          });
        }
      });
    });
    Ring::drain(at, tiles);
  }

  template <class Prepare, class Stages>
  static FC_DEVICE void consume(const Prologue& prologue, Prepare& prepare, Stages& stages) {
    Cursor at;
    Finished finished;
    Tiles::for_each([&](const TilePlace<L>& tile) {
      Accumulators d = {};
#pragma unroll 1
      for (int begin = 0; begin < step_count(); begin = begin < prepare_step() ? prepare_step() : step_count()) {
        if (begin == prepare_step()) Finished::announce(tile, prepare);
        // Otherwise the descriptors are worked out per lane, and moved to uniform registers between instructions.
        at.slot = warp_uniform(at.slot);
        const int steps = warp_uniform(begin < prepare_step() ? prepare_step() : step_count() - prepare_step());
        if constexpr (P::kSplit) {
          multiply_split(d, at, steps);
        } else if constexpr (!kSame<Prologue, NoPrologue>) {
          const auto corner = L::origin_of(tile.block);
          const PrologueRows<P, A, Prologue> rows(prologue, first_row(corner), P::batch(corner));
          if (begin == 0) rows.prefetch(first_step() * kStepDepth, step_count() * kStepDepth);
          multiply_computed(d, at, rows, first_step() + begin, first_step() + begin + steps);
        } else if constexpr (kIsFloat8) {
          multiply_float8(d, at, steps);
        } else {
          multiply(d, at, steps);
        }
      }
      finished.pass(tile, stages, [&](const auto& staging) { put(staging, d); });
    });
  }

  // Siblings lie side by side in the loop's tile, and each is staged as a tile of its own.
  static FC_DEVICE void put(const Staging<L, P>& staging, const Accumulators& d) {
    const int top = digit<32, 8>(thread_index()) * 16;
#pragma unroll
    for (int sibling = 0; sibling < B::kSiblings; ++sibling) {
      float own[P::kColumns / 2];
#pragma unroll
      for (int i = 0; i < P::kColumns / 2; ++i) own[i] = d[sibling * (P::kColumns / 2) + i];
      staging.of_sibling(sibling + top / kMultipliedRows).put(top % kMultipliedRows, 0, own);
    }
  }

  // An instruction covers 32 bytes of K: part of each line of a K-major operand, or 16 whole lines of another.
  template <class F>
  static FC_DEVICE u64 describe(const char* tile, int instruction) {
    constexpr int kAdvance = F::kKMajor ? 32 : 16 * kLineBytes;
    return matrix_descriptor(tile, F::kKMajor ? 16 : 64 * kLineBytes) + instruction * (kAdvance / 16);
  }

  static FC_DEVICE void multiply(Accumulators& d, Cursor& at, int steps) {
    const int own_rows = warp_uniform(digit<128, 2>(thread_index())) * 64 * kLineBytes;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      Ring::wait_until_full(at);
      pin(d);
      wgmma_fence();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        warpgroup_mma<P::kOperands, kColumns, !A::kKMajor, !B::kKMajor>(d, describe<A>(Ring::stage(at).a + own_rows, i),
                                                                        describe<B>(Ring::stage(at).b[0], i), true);
      }
      wgmma_commit();
      finish_step(d, at);
    }
  }

  static FC_DEVICE void finish_step(Accumulators& d, Cursor& at) {
    wgmma_wait<0>();
    pin(d);
    Ring::release(at);
    at = at.next();
  }

  // Each line's terms are computed while the line before multiplies.
  template <class Rows>
  static FC_DEVICE void multiply_computed(Accumulators& d, Cursor& at, const Rows& rows, int begin, int end) {
    auto next_scales = rows.scales(begin);
#pragma unroll 1
    for (int step = begin; step < end; ++step) {
      const auto scales = next_scales;
      next_scales = rows.scales(step + 1 < end ? step + 1 : step);
      Ring::wait_until_full(at);
      u32 a[A::kLinesOfB][16];
      pin(d);
#pragma unroll
      for (int line = 0; line < A::kLinesOfB; ++line) {
        rows.compute(a[line], Ring::stage(at).a, step, line, scales);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 16; i += 4) {
          warpgroup_mma<P::kOperands, kColumns, !B::kKMajor>(d, a[line][i], a[line][i + 1], a[line][i + 2],
                                                             a[line][i + 3],
                                                             describe<B>(Ring::stage(at).b[line], i / 4), true);
        }
      }
      wgmma_commit();
      finish_step(d, at);
    }
  }

  // Sums of 8-bit floats keep only about 13 bits, so each step starts afresh. A wide tile has registers for that only
  // half at a time.
  static FC_DEVICE void multiply_float8(Accumulators& total, Cursor& at, int steps) {
    constexpr int kWidth = kColumns > 128 ? kColumns / 2 : kColumns;
    const int own_rows = warp_uniform(digit<128, 2>(thread_index())) * 64 * kLineBytes;
    float d[kWidth / 2] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at = at.next()) {
      Ring::wait_until_full(at);
#pragma unroll
      for (int first = 0; first < kColumns; first += kWidth) {
        pin(d);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          warpgroup_mma<P::kOperands, kWidth, false, false>(d, describe<A>(Ring::stage(at).a + own_rows, i),
                                                            describe<B>(Ring::stage(at).b[0] + first * kLineBytes, i),
                                                            i > 0);
        }
        wgmma_commit();
        wgmma_wait<0>();
        pin(d);
        if (first + kWidth == kColumns) Ring::release(at);
#pragma unroll
        for (int i = 0; i < kWidth / 2; ++i) total[first / 2 + i] += d[i];
      }
    }
  }

  // Tensor cores truncate their sums. Starting afresh every 64 products, and adding that to the total with rounding,
  // keeps the error below that of a plain float32 loop. Each step's A is split while the step before multiplies.
  static FC_DEVICE void multiply_split(Accumulators& total, Cursor& at, int steps) {
    Accumulators d = {};
    SplitFactor even[16];
    SplitFactor odd[16] = {};
    split_a(even, at);
#pragma unroll 1
    for (int left = steps; left > 0; left -= 2) {
      start_split_step(d, even, at, false);
      // The branch also keeps the compiler from moving this work behind the wait.
      if (left > 1) split_a(odd, at.next());
      finish_step(d, at);
      if (step_count() % 2 == 0 || left > 1) {
        start_split_step(d, odd, at, true);
        if (left > 2) split_a(even, at.next());
        finish_step(d, at);
      }
#pragma unroll
      for (int i = 0; i < kColumns / 2; ++i) total[i] += d[i];
    }
  }

  // A is split here, in registers, so that the larger operand is never copied.
  static FC_DEVICE void split_a(SplitFactor (&a)[16], const Cursor& at) {
    Ring::wait_until_full(at);
    const int lane = thread_index() & 31;
    const char* row = Ring::stage(at).a + (digit<32>(thread_index()) * 16 + (lane & 15)) * kLineBytes;
    u32 raw[4][4];
    float squares = 0.0f;
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      if (i % 4 == 0) load_matrices<false>(raw[i / 4], row + ((i / 2 + (lane >> 4)) ^ (lane & 7)) * 16);
      const float x = from_bits(raw[i / 4][i % 4]);
      a[i] = split_moderate_factor<false>(x);
      squares = fmaf(x, x, squares);
    }
    // Taking this care over every value would slow the whole product by 9%.
    if (any_lane(!is_finite(squares))) {
#pragma unroll
      for (int i = 0; i < 16; ++i) a[i] = split_factor<false>(from_bits(raw[i / 4][i % 4]));
    }
#pragma unroll
    for (SplitFactor& factor : a) factor = {opaque(factor.high), opaque(factor.cross)};
  }

  static FC_DEVICE void start_split_step(Accumulators& d, const SplitFactor (&a)[16], const Cursor& at,
                                         bool accumulate) {
    pin(d);
    wgmma_fence();
    // The large terms go first, so that a sum which overflows does so with their sign.
    split_products<Operands::tf32, &SplitFactor::high>(d, a, Ring::stage(at).b[0], accumulate);
    wgmma_fence();
    split_products<Operands::bf16, &SplitFactor::cross>(d, a, Ring::stage(at).b[1], true);
    wgmma_commit();
  }

  template <Operands Type, u32 SplitFactor::*Part, int I = 0>
  static FC_DEVICE void split_products(Accumulators& d, const SplitFactor (&a)[16], const char* b, bool accumulate) {
    warpgroup_mma<Type, kColumns>(d, a[4 * I].*Part, a[4 * I + 1].*Part, a[4 * I + 2].*Part, a[4 * I + 3].*Part,
                                  describe<B>(b, I), accumulate);
    if constexpr (I < 3) split_products<Type, Part, I + 1>(d, a, b, true);
  }
};

template <class L, class P, class A, class B, class Prepare, class Stages, class Prologue = NoPrologue>
FC_DEVICE void hopper_product(const auto& a, const auto& b, Prepare prepare, Stages stages,
                              const Prologue& prologue = {}) {
  HopperProduct<L, P, A, B, Prologue>::run(a, b, prologue, prepare, stages);
}

}  // namespace fc
