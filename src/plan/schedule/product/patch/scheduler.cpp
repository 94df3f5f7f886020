// The candidates of templates/fusechain/sources/product/patch/loop.cuh.
#include <algorithm>
#include <utility>

#include "plan/schedule/product/patch/model.hpp"
#include "plan/schedule/product/patch/search.hpp"

namespace fusechain::plan {
namespace {

/// What the stages may need where each of their threads has 96.
constexpr int kCrowdedRegisters = 80;

class PatchScheduler {
 public:
  explicit PatchScheduler(const PatchSearch& patches) : patches_(patches) {}

  void run() {
    for (const int rows : {128, 256}) {
      PatchSearch::Patches boxes;
      patches_.find_boxes(boxes, {}, rows, false);
      for (const auto& [line, patch] : boxes) {
        for (const int columns : widths()) try_tile(patch, rows, columns);
      }
    }
    search_.refuse(Key::patch,
                   "no patch of its input fits in shared memory; its windows or their strides are too large");
  }

 private:
  /// The widths that waste few columns, down to a quarter of the widest useful one.
  [[nodiscard]] std::vector<int> widths() const {
    const std::int64_t columns = search_.kernel.capacity_of(patches_.sides.b.rows);
    std::vector<int> found;
    for (const int width : {256, 192, 160, 128, 96, 64, 32, 16}) {
      const bool wasteful = width > 16 && 2 * round_up(columns, width) > 3 * round_up(columns, 16);
      if (!wasteful && width * patches_.phases() <= 256 && (found.empty() || 4 * width >= found[0]))
        found.push_back(width);
    }
    return found;
  }

  void try_tile(const Patch& patch, int rows, int width) {
    const int accumulators = rows / 128 * patches_.held_phases() * width / 2;
    if (accumulators > (patches_.sides.b.planes == 2 ? 128 : 160)) return;
    ProductSchedule product = patches_.sides;
    product.rows = rows;
    product.columns = width * patches_.phases();
    product.loop = PatchLoop{{{}, patch}};
    try_stages(product, false);
    if (accumulators <= 64 && search_.may_pipeline(kConsumerThreads)) try_stages(product, true);
  }

  void try_stages(const ProductSchedule& product, bool pipelined) {
    const StageBudget budget = {.threads = kConsumerThreads,
                                .registers = pipelined ? kCrowdedRegisters : kAmpleRegisters,
                                .holds_tile = !pipelined};
    search_.for_each_epilogue(product, budget, [&](Schedule& layout, const StageCost& stages) {
      layout.threads = kWarpgroupLoopThreads + (pipelined ? kConsumerThreads : 0);
      const double waste = search_.wasted_bytes(layout);
      const bool has_clusters = search_.options.co_resident && search_.options.target.max_cluster_size >= 2;
      patches_.for_each_chunk_size(layout, 1, [&](Schedule& schedule) {
        if (!place(schedule, pipelined)) return false;
        offer(schedule, stages, waste, 1);
        if (has_clusters && !schedule.product()->gathering_loop()->keeps_weights &&
            tile_count(schedule, Side::row) >= 2)
          offer(schedule, stages, waste, 2);
        return true;
      });
    });
  }

  void offer(Schedule schedule, const StageCost& stages, double waste, int cluster_size) {
    ProductSchedule& product = *schedule.product();
    schedule.cluster_size = product.cluster_rows = cluster_size;
    product.b.boxes = Boxes{product.phase_columns() / cluster_size};
    const double tile = search_.gpu.patch.tile_factor * patch_tile_microseconds(search_, schedule, stages);
    const auto price = [=](const auto&...) { return [=](double /*tiles*/) { return tile; }; };
    Words words = patches_.words(*product.patch());
    words.push_back({Key::cluster_shape, {cluster_size, 1}});
    if (product.queued_tiles() > 0) words.emplace_back(Key::pipelined);
    search_.offer(schedule, words, price, unjoined_share(schedule) * waste);
  }

  /// Neighbouring tiles are in flight together, so L2 joins most of the short pieces that they store. Odd lines of
  /// float32 pass through it too quickly for that, above all in the bursts of a loop that stops to store.
  [[nodiscard]] double unjoined_share(const Schedule& schedule) const {
    const auto& fitted = search_.gpu.patch;
    if (patches_.element_bytes < 4 || schedule.dims[0].tiling.vector > 1) return fitted.unjoined_share;
    return schedule.product()->queued_tiles() > 0 ? fitted.odd_queued_unjoined_share : fitted.odd_unjoined_share;
  }

  /// First keeps the weights, then queues a second tile, then gathers further ahead, as far as each fits.
  bool place(Schedule& schedule, bool pipelined) const {
    ProductSchedule& product = *schedule.product();
    auto& loop = std::get<PatchLoop>(product.loop);
    const auto fits = [&](int tiles, int patches, int stages, int clear) {
      loop.queued_tiles = pipelined ? tiles : 0;
      return patches_.place(schedule, patches, stages, clear);
    };
    const std::optional<int> kept = patches_.kept_stages(schedule);
    for (const auto& [tiles, patches] :
         {std::pair(2, 8), std::pair(2, 4), std::pair(2, 3), std::pair(2, 2), std::pair(1, 3), std::pair(1, 2)}) {
      loop.keeps_weights = kept && fits(tiles, patches, *kept, *kept);
      if (loop.keeps_weights) return true;
    }
    // While the multipliers run the stages, the gatherers can fetch the whole of a short K.
    const auto ahead = static_cast<int>(std::min<std::int64_t>(chunk_count(search_.kernel, loop.patch), 6));
    for (int patches = ahead; !pipelined && step_count(loop.patch) <= 2 && patches > 2; --patches) {
      if (fits(1, patches, kMostWeightStages, 0) && product.stages >= 3) return true;
    }
    return fits(2, 2, kMostWeightStages, 6) || fits(1, 3, kMostWeightStages, 6) || fits(1, 2, kMostWeightStages, 0);
  }

  const PatchSearch& patches_;
  ProductSearch& search_ = patches_.search;
};

}  // namespace

void search_patch(const PatchSearch& patches) { PatchScheduler(patches).run(); }

}  // namespace fusechain::plan
