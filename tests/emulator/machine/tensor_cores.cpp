// ldmatrix, mma.sync and wgmma. Operands are decoded into rows of `depth` floats, one row per M or N.
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>

#include "emulator/machine/swizzle.hpp"
#include "emulator/machine/threads.hpp"

namespace emu {
namespace {

constexpr int kWarpRows = 16;
constexpr int kDepthBytes = 32;
constexpr int kMaxDepth = 32;

int element_bytes(Operands type) { return type == Operands::tf32 ? 4 : type >= Operands::f8e4m3 ? 1 : 2; }
int depth(Operands type) { return kDepthBytes / element_bytes(type); }

float decode(Operands type, unsigned bits) {
  if (type == Operands::f16) return from_f16(bits & 0xFFFF);
  if (type == Operands::f8e5m2) return from_f16(bits << 8);
  if (type == Operands::f8e4m3)
    return (bits & 0x7F) == 0x7F ? NAN : 256 * from_f16((bits & 0x80) << 8 | (bits & 0x7F) << 7);
  return std::bit_cast<float>(type == Operands::bf16 ? bits << 16 : bits & ~0x1FFFU);
}

// A row's 32 bytes are eight registers: each half is spread over the four lanes of a quad.
void decode_register(Operands type, unsigned bits, int lane, int row_block, int half, float* matrix) {
  const int word = (8 * row_block + lane / 4) * 8 + 4 * half + lane % 4;
  if (type == Operands::tf32) {
    matrix[word] = decode(type, bits);
  } else {
    matrix[2 * std::ptrdiff_t{word}] = decode(type, bits);
    matrix[2 * word + 1] = decode(type, bits >> 16);
  }
}

void decode_a_fragment(Operands type, const unsigned* registers, int lane, float* matrix) {
  for (int i = 0; i < 4; ++i) decode_register(type, registers[i], lane, i % 2, i / 2, matrix);
}

// Tensor cores add all the products of one instruction at once, and round the sum toward zero.
void multiply(Operands type, const float* a, const float* b, int lane, int n, bool accumulate, float* d) {
  const std::ptrdiff_t count = depth(type);
  for (int i = 0; i < n / 2; ++i) {
    const float* row = a + (lane / 4 + 8 * (i / 2 % 2)) * count;
    const float* column = b + (8 * (i / 4) + 2 * (lane % 4) + i % 2) * count;
    double sum = accumulate ? d[i] : 0;
    for (int k = 0; k < count; ++k) sum += double{row[k]} * column[k];
    d[i] = static_cast<float>(std::bit_cast<double>(std::bit_cast<std::uint64_t>(sum) >> 29 << 29));
  }
}

std::vector<float> read_operand(Operands type, std::uint64_t descriptor, bool mn_major, int first_row, int rows) {
  const bool is_plain = descriptor >> 46 == 0 && !mn_major;
  if (!is_plain && descriptor >> 46 != 1U << 16) fail("a wgmma descriptor with another swizzle, or with a base offset");
  const auto field = [&](int shift) { return static_cast<unsigned>(descriptor >> shift & 0x3FFF) << 4; };
  const unsigned start = field(0);
  const unsigned panel_bytes = field(16);
  const unsigned group_bytes = field(32);
  if (!is_plain && start / kLineBytes % 8 != 0)
    fail("a wgmma operand at %u does not start on the first of eight lines", start);

  const int size = element_bytes(type);
  const char* shared = shared_memory();
  const auto shared_bytes = static_cast<unsigned>(geometry().shared_bytes);
  std::vector<float> matrix;
  matrix.reserve(std::size_t{kMaxDepth} * rows);
  for (int row = first_row; row < first_row + rows; ++row) {
    for (int k = 0; k < depth(type); ++k) {
      const int line = mn_major ? k : row;
      const unsigned along = mn_major ? row / 64 * panel_bytes + row % 64 * size : k * size;
      const unsigned group = start + line / 8 * group_bytes;
      const unsigned offset = (is_plain ? group + line % 8 * 16 + along / 16 * panel_bytes + along % 16
                                        : swizzle(group + line % 8 * kLineBytes + along)) -
                              kSharedBase;
      if (offset >= shared_bytes) fail("wgmma reads offset %d, outside shared memory", static_cast<int>(offset));
      unsigned bits = 0;
      std::memcpy(&bits, shared + offset, 1);
      if (size == 2) std::memcpy(&bits, shared + offset, 2);
      if (size == 4) std::memcpy(&bits, shared + offset, 4);
      matrix.push_back(decode(type, bits));
    }
  }
  return matrix;
}

std::vector<float> read_a(const WarpgroupMma& mma) {
  return read_operand(mma.type, mma.a, mma.a_is_mn_major, thread_index() / kLanes % 4 * kWarpRows, kWarpRows);
}
std::vector<float> read_b(const WarpgroupMma& mma) {
  return read_operand(mma.type, mma.b, mma.b_is_mn_major, 0, mma.n);
}

// The hardware may read an operand at any time between the issue and the wait.
void spoil_changes(std::vector<float>& at_issue, const std::vector<float>& now) {
  for (std::size_t i = 0; i < now.size(); ++i) {
    if (at_issue[i] != now[i]) at_issue[i] = NAN;
  }
}

void finish(PendingMma& pending) {
  const WarpgroupMma& mma = pending.lanes[0];
  if (mma.a != 0) spoil_changes(pending.a, read_a(mma));
  spoil_changes(pending.b, read_b(mma));
  for (int lane = 0; lane < kLanes; ++lane) {
    multiply(mma.type, pending.a.data(), pending.b.data(), lane, mma.n, mma.accumulate, pending.lanes[lane].d);
  }
}

}  // namespace

void load_matrices(unsigned* matrices, const void* shared_row, bool transpose) {
  if (!is_shared(shared_row)) fail("load_matrices from an address outside shared memory");
  check_access("load_matrices", shared_row, 16);
  struct Lane {
    std::array<std::uint16_t, 8> row;
    unsigned* matrices;
  } mine{{}, matrices};
  std::memcpy(mine.row.data(), shared_row, sizeof mine.row);
  const auto lanes = gather_warp("load_matrices", &mine);
  for (std::size_t lane = 0; lane < lanes.size(); ++lane) {
    for (std::size_t matrix = 0; matrix < 4; ++matrix) {
      const auto element = [&](std::size_t row, std::size_t column) -> unsigned {
        return static_cast<Lane*>(lanes[8 * matrix + (transpose ? column : row)])->row[transpose ? row : column];
      };
      const std::size_t column = lane % 4 * 2;
      static_cast<Lane*>(lanes[lane])->matrices[matrix] = element(lane / 4, column) | element(lane / 4, column + 1)
                                                                                          << 16;
    }
  }
}

void warp_mma(Operands type, float* d, const unsigned* a, unsigned b0, unsigned b1) {
  struct Lane {
    float* d;
    const unsigned* a;
    std::array<unsigned, 2> b;
  } mine{d, a, {b0, b1}};
  const auto lanes = gather_warp("warp_mma", &mine);
  if (lanes.empty()) return;
  std::array<float, std::size_t{kWarpRows} * kMaxDepth> a_matrix;
  std::array<float, std::size_t{8} * kMaxDepth> b_matrix;
  for (int lane = 0; lane < kLanes; ++lane) {
    const auto& fragments = *static_cast<Lane*>(lanes[lane]);
    decode_a_fragment(type, fragments.a, lane, a_matrix.data());
    for (int half = 0; half < 2; ++half) decode_register(type, fragments.b[half], lane, 0, half, b_matrix.data());
  }
  for (int lane = 0; lane < kLanes; ++lane) {
    multiply(type, a_matrix.data(), b_matrix.data(), lane, 8, true, static_cast<Lane*>(lanes[lane])->d);
  }
}

void wgmma_fence() {
  if (!gather_warp("wgmma_fence", nullptr).empty()) self().warp->fenced = true;
}

void wgmma_issue(const WarpgroupMma& mma) {
  WarpgroupMma mine = mma;
  const auto lanes = gather_warp("warpgroup_mma", &mine);
  if (lanes.empty()) return;
  Warp& warp = *self().warp;
  if (!warp.fenced) fail("warpgroup_mma without a wgmma_fence since its registers were last free");
  PendingMma& pending = warp.mmas.emplace_back();
  pending.group = warp.mma_groups;
  pending.a = mma.a != 0 ? read_a(mma) : std::vector<float>(std::size_t{kWarpRows} * kMaxDepth);
  pending.b = read_b(mma);
  for (int lane = 0; lane < kLanes; ++lane) {
    const WarpgroupMma& part = pending.lanes[lane] = *static_cast<WarpgroupMma*>(lanes[lane]);
    if (part.a != mma.a || part.b != mma.b || part.accumulate != mma.accumulate) {
      fail("the lanes of a warp give warpgroup_mma different descriptors or flags");
    }
    if (mma.a == 0) decode_a_fragment(mma.type, part.a_registers, lane, pending.a.data());
  }
}

void wgmma_commit() {
  if (!gather_warp("wgmma_commit", nullptr).empty()) ++self().warp->mma_groups;
}

void wgmma_wait(int pending) {
  if (!gather_warp("wgmma_wait", nullptr).empty()) {
    Warp& warp = *self().warp;
    auto mma = warp.mmas.begin();
    for (; mma != warp.mmas.end() && mma->group < warp.mma_groups - pending; ++mma) finish(*mma);
    warp.mmas.erase(warp.mmas.begin(), mma);
    if (warp.mmas.empty()) warp.fenced = false;
  }
  // The four warps share the instruction, so any one of them may now release its operands.
  sync_warpgroup("the rest of the warpgroup at wgmma_wait");
}

}  // namespace emu
