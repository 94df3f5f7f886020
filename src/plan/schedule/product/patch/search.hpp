// What the schedulers of the loops that gather patches share: the boxes of their tiles, and their rings.
#pragma once

#include <map>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::plan {

inline constexpr int kMostPatches = 9;
inline constexpr int kMostWeightStages = 8;

class PatchSearch {
 public:
  /// By the length of a tile's lines.
  using Patches = std::map<std::int64_t, Patch>;

  /// None unless the product's first operand is worth gathering.
  static std::optional<PatchSearch> of(ProductSearch& search);

  /// Shares `room` rows in every way among the sweeps that `shares` does not have yet. For each length of line, `best`
  /// keeps the patch that takes the least work over the whole input.
  void find_boxes(Patches& best, std::vector<std::int64_t> shares, std::int64_t room, bool are_planar) const;

  /// Large chunks wait less often, and small ones leave more of shared memory to the weights. This visits the largest
  /// two that `visit` accepts, in multiples of `unit` cells.
  void for_each_chunk_size(const Schedule& prototype, int unit, const std::function<bool(Schedule&)>& visit) const;

  /// Whether that many patches fit beside a ring of up to `stages`, of which `clear` stay out of a staged tile's way.
  bool place(Schedule& schedule, int patches, int stages, int clear) const;
  /// How many stages hold all the weights that a block needs; none if they are not worth trying to keep.
  [[nodiscard]] std::optional<int> kept_stages(const Schedule& schedule) const;

  [[nodiscard]] Words words(const Patch& patch) const;
  [[nodiscard]] int phases() const { return static_cast<int>(windows.phases.size()); }
  /// How many phases' sums a thread holds. A split product holds one twice.
  [[nodiscard]] int held_phases() const { return phases() + sides.b.planes - 1; }

  ProductSearch& search;
  const Kernel& kernel = search.kernel;
  const int element_bytes = kernel.product.value().element_bytes();
  ProductSchedule sides;
  Windows windows;
  bool is_image = false;  ///< rather than a matrix, which a launch may copy for another loop

 private:
  PatchSearch(ProductSearch& search, ProductSchedule all_sides, Windows found);
  [[nodiscard]] double work(const Patch& patch, std::int64_t rows) const;
  [[nodiscard]] std::int64_t tile_steps(const Patch& patch) const;
};

void search_patch(const PatchSearch& patches);
void search_planar(const PatchSearch& patches);

}  // namespace fusechain::plan
