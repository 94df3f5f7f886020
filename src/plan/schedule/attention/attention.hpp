// Scheduling attention; see templates/fusechain/sources/attention/.
#pragma once

#include "plan/rewrite/rewrites.hpp"
#include "plan/schedule/schedule.hpp"

namespace fusechain::plan {

Candidates attention_candidates(const Kernel& kernel, const Options& options);

/// Into how many parts the keys are best split, so that few queries still keep the GPU busy.
int parts_of_keys(const AttentionSizes& sizes, const Target& target, bool is_asked_for);

/// The queries, keys or values as a tensor map of rank 5.
struct MappedMatrices {
  struct Side {
    Span span;
    std::uint32_t box = 1;
    bool is_of_heads = false;  ///< then a digit of the head is its coordinate
  };
  Size width;
  std::array<Side, 4> sides;  ///< the rows first

  [[nodiscard]] int box_rows() const { return static_cast<int>(sides[0].box * sides[1].box); }
};
/// None if TMA cannot fetch that operand's tiles.
std::optional<MappedMatrices> mapped_matrices(const Kernel& kernel, const AttentionSchedule& schedule, Role operand);

/// The estimate, where an SM has `schedule.blocks_per_sm` blocks.
double attention_microseconds(const Kernel& kernel, const Schedule& schedule, const Target& target);
/// Of each thread that holds accumulators.
int attention_registers(const Kernel& kernel, const AttentionSchedule& schedule);

}  // namespace fusechain::plan
