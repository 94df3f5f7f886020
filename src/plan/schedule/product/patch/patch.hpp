// Finding a convolution's windows in a product, and the patch of the input that one tile of it needs.
#pragma once

#include "plan/schedule/product/search.hpp"

namespace fusechain::plan {

/// None unless each of the product's rows and taps moves through one dimension of its first operand.
std::optional<Windows> find_windows(ProductSearch& search, const ProductSchedule& sides);

/// Whether its windows move over the input, as a convolution's do.
bool slides(const Kernel& kernel, const Windows& windows);

/// The axes of the tile's rows, in the order that neighbouring pixels have them.
std::vector<int> row_axes(const Kernel& kernel, const Windows& windows);

/// For tiles that hold up to `shares[s]` positions, a power of two, of each sweep. The caller chooses its cells. None
/// if it is far too large.
std::optional<Patch> make_patch(const Kernel& kernel, const Windows& windows, const std::vector<std::int64_t>& shares,
                                bool is_planar);

/// The least share of a sweep that holds all the positions that a tile can take, and the least that cuts through no
/// pool's window.
std::int64_t whole_share(const Kernel& kernel, const Windows& windows, const Sweep& sweep);
std::int64_t least_share(const Kernel& kernel, const Sweep& sweep);

/// How many patches it takes to cover the channels.
std::int64_t chunk_count(const Kernel& kernel, const Patch& patch);
/// How many lines of weights one patch is multiplied with: in one phase, and in all.
std::int64_t step_count(const Patch& patch, const Phase& phase);
std::int64_t step_count(const Patch& patch);
/// How many instructions one patch takes along K, at two cells each.
std::int64_t cell_pairs(const Patch& patch);

/// How many of a tile's rows, whose axes these are, lie one after another in a planar patch.
int neighbouring_rows(const Patch& patch, const std::vector<int>& rows);
/// The lengths of a planar tile's line that hold a whole line of the output, and all the pixels that this reaches.
std::vector<std::int64_t> whole_lines(const Kernel& kernel, const Windows& windows);
/// Whether one cell holds all the channels, and an instruction can take the next tap's as its second.
bool may_pair_taps(const Kernel& kernel, const Patch& patch);
/// How often that many warps must fill their registers to gather a patch.
std::int64_t gathering_rounds(const Patch& patch, int element_bytes, int warps);
/// Of one patch, in shared memory.
std::int64_t patch_bytes(const Patch& patch, int planes);

/// For each phase and each of its taps, in the order of K, that tap's pixel for row 0.
std::vector<int> tap_pixels(const Patch& patch);

}  // namespace fusechain::plan
