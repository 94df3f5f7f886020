// The candidates of templates/fusechain/sources/product/hopper/loop.cuh.
#include <algorithm>
#include <bit>
#include <limits>

#include <fmt/core.h>

#include "plan/schedule/product/hopper/hopper.hpp"

namespace fusechain::plan {
namespace {

constexpr int kHopperRows = 128;
constexpr const char* kCannotSplit =
    "in split mode it copies an operand, and this one has windows or repeats; tf32 needs no copy";
/// The widest tile that can wait in shared memory beside a ring of three. With a second warpgroup for its stages, the
/// multipliers would start with too few registers for the accumulators of one instruction.
constexpr int kMostPipelinedColumns = 192;
constexpr int kPipelinedStageThreads = 128;
/// What those may need of the 208 registers that each has.
constexpr int kPipelinedRegisters = 176;
/// Tiles of one wave that read the same lines stay close enough to share them: three save 8% by evicting those first.
constexpr int kMostJointReaders = 4;
constexpr int kMostStages = 8;
/// A prologue's scales queue behind a deeper ring, with which int8 weights take 9% longer.
constexpr int kMostPrologueStages = 4;

/// Whether a later stage that reads the tile again would have more to redo than adding a bias.
bool repeats_work(const Kernel& kernel) {
  const std::vector<std::uint32_t> stages = kernel.stages_using();
  int repeated = 0;
  for (std::size_t id = 0; id < kernel.values.size(); ++id) {
    const Value& value = kernel.values[id];
    if (value.as<Apply>() != nullptr && value.varies == kernel.value_axes() && std::popcount(stages[id]) > 1)
      ++repeated;
  }
  return repeated > 2;
}

class HopperSearch {
 public:
  HopperSearch(ProductSearch& search, bool swapped, bool may_copy_input)
      : search_(search), sides_(sides_of(kernel_, product_.a, swapped)), may_copy_input_(may_copy_input) {
    sides_.a.boxes = sides_.b.boxes = Boxes{};
    FactorSchedule& input = swapped ? sides_.b : sides_.a;
    if (obstacle(input, true) && !is_narrow_) {
      input.boxes->im2col = find_im2col(search);
      if (!input.boxes->im2col && obstacle(input, false)) input.boxes->im2col = find_summed_im2col(search);
    }
    if (input.boxes->im2col) {
      input.rows = input.boxes->im2col->rows;
      sides_.depth = input.boxes->im2col->depth;
    }
    for (const FactorSchedule* factor : {&sides_.a, &sides_.b})
      is_mappable_.push_back({!obstacle(*factor, true), !obstacle(*factor, false)});
  }

  void run() {
    if (product_.prologue && !take_source()) return;
    if (kHopperRows % sides_.a.siblings != 0) return;
    const std::int64_t extent = kernel_.capacity_of(sides_.b.rows);
    for (int columns = (is_split_ ? 128 : 256) / sides_.b.siblings / 16 * 16; columns > 0; columns -= 16) {
      const bool mostly_empty = columns > 16 && columns >= 2 * extent;
      // An odd multiple of 16 lays the stages out less well, so it has to spare a tile that the next narrower needs.
      const bool spares_nothing =
          columns > 16 && columns % 32 != 0 && ceil_div(extent, columns) == ceil_div(extent, columns - 16);
      if (mostly_empty || spares_nothing) continue;
      try_tile(columns, false);
      const bool may_pipeline = !is_split_ && !is_narrow_ && search_.may_pipeline(kPipelinedStageThreads);
      if (may_pipeline && columns * sides_.b.siblings <= kMostPipelinedColumns) try_tile(columns, true);
      try_parts(columns);
    }
  }

 private:
  /// Whether TMA can fetch the source of the prologue, in lines that go with at most four of B.
  bool take_source() {
    FactorSchedule& source = sides_.a;
    const std::vector<Span> terms = spans(source.access.offset, sides_.depth, kernel_.axes);
    const bool is_packed = terms.size() == 2 && terms[0].stride == 0 && !terms[0].extent.varies();
    source.packed = is_packed ? static_cast<int>(std::min<std::int64_t>(terms[0].extent.at_capacity(), 16)) : 1;
    source.lines_of_b = 2 * source.packed / size_of(source.access.array.dtype);
    const AxisSet own = set_of(source.rows) | set_of(sides_.batch) | set_of(sides_.depth);
    if (source.packed > 8 || !std::has_single_bit(static_cast<unsigned>(source.packed)) || source.lines_of_b < 1 ||
        source.lines_of_b > 4 || (product_.prologue->values[product_.prologue->result].varies & ~own) != 0)
      return false;
    is_mappable_[0] = {.k_major = !obstacle(source, true), .mn_major = false};
    return is_mappable_[0].k_major;
  }

  /// Why a tensor map cannot describe the operand, with its K or else its rows contiguous.
  [[nodiscard]] std::optional<std::string> obstacle(const FactorSchedule& factor, bool k_major) const {
    const Access& access = factor.access;
    const std::int64_t unit = kVectorBytes / size_of(access.array.dtype);
    // A pool that leaves a remainder bounds the rows, and the map can end there.
    const bool only_ends_early =
        access.bounds.size() == 1 && access.bounds[0].position == flattened(factor.rows, kernel_.axes);
    if (!access.array.aligned || !is_multiple(access.offset.offset(), unit))
      return "it does not start at a multiple of 16 bytes";
    if (!access.bounds.empty() && !only_ends_early)
      return "it is padded, by a convolution or by split-K where K has no equal parts that are multiples of 8";
    for (const auto& [axes, name] :
         {std::pair(&sides_.depth, "terms along K"), {&factor.rows, "rows"}, {&sides_.batch, "matrices"}}) {
      std::vector<Span> found = spans(access.offset, *axes, kernel_.axes);
      if (axes == &sides_.depth && factor.packed > 1) found.erase(found.begin());
      if (found.empty()) continue;
      const auto& [first, extent, stride] = found[0];
      if (found.size() > 1)
        return fmt::format("its {} are not evenly spaced, as in a convolution or behind a permute", name);
      if (extent.at_capacity() > std::numeric_limits<int>::max() / 4) return fmt::format("it has too many {}", name);
      if (axes == (k_major ? &sides_.depth : &factor.rows)) {
        if (stride != 1) return fmt::format("its {} are not adjacent in memory", name);
      } else if (!is_multiple(stride, unit) || stride.at_capacity() <= 0) {
        if (stride.varies())
          return fmt::format("the distance between its {} is not always a multiple of {}", name, unit);
        return fmt::format(
            "its {} are {} elements apart, which is not a multiple of {}; pad it, or give it such strides", name,
            stride.at_capacity(), unit);
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string why_unmappable(const FactorSchedule& factor, bool is_first) const {
    // An operand that is contiguous along its rows is nearest to a map of that kind.
    const bool runs_along_rows = !factor.rows.empty() && factor.access.offset.stride(factor.rows[0]) == 1;
    return fmt::format("TMA cannot read the {} operand in place: {}", is_first ? "first" : "second",
                       obstacle(factor, !runs_along_rows)
                           .value_or("only a 16-bit product without pools or groups can have it transposed"));
  }

  /// False if the operand would have to be unfolded, or copied for no better reason than a misaligned pointer.
  bool choose_boxes(FactorSchedule& factor, int side, int rows, int sharers, bool may_be_mn_major) const {
    const bool must_repack = factor.planes == 2;
    const bool is_first = (side == 1) == sides_.swapped;
    factor.boxes->rows = rows / sharers;
    if (factor.boxes->im2col && must_repack) search_.refuse(Key::hopper, kCannotSplit);
    if (factor.boxes->im2col && !factor.boxes->im2col->is_summed) return !must_repack;
    if (!must_repack && is_mappable_[side].k_major) return true;
    const bool may_transpose = factor.boxes->im2col || (!must_repack && may_be_mn_major &&
                                                        product_.element_bytes() == 2 && is_mappable_[side].mn_major);
    if (may_transpose && rows % (64 * sharers) == 0) {
      factor.k_major = false;
      factor.boxes->rows = 64;
      return true;
    }
    if (factor.boxes->im2col || factor.siblings > 1 || (must_repack && sides_.siblings() > 1)) return false;
    factor.repacked = true;
    const std::int64_t elements =
        kernel_.capacity_of(factor.rows) * kernel_.capacity_of(sides_.batch) * sides_.depth_extent.at_capacity();
    const bool is_worth_it = factor.access.array.aligned && (may_copy_input_ || !is_first) &&
                             elements * product_.element_bytes() == kernel_.bytes(factor.access);
    // No other loop takes 8-bit floats.
    const bool may_copy = (is_worth_it || product_.element_bytes() == 1) && factor.access.bounds.empty() &&
                          std::max({sides_.depth_extent.at_capacity(), kernel_.capacity_of(factor.rows),
                                    kernel_.capacity_of(sides_.batch)}) < std::numeric_limits<int>::max() / 4;
    const bool is_mappable = may_transpose || is_mappable_[side].k_major;
    if (!may_copy) search_.refuse(Key::hopper, is_mappable ? kCannotSplit : why_unmappable(factor, is_first));
    if (may_copy && !is_mappable && search_.cause_of_copy.empty())
      search_.cause_of_copy = why_unmappable(factor, is_first);
    return may_copy;
  }

  [[nodiscard]] std::int64_t step_count() const {
    return ceil_div(sides_.depth_extent.at_capacity() * product_.element_bytes(), kLineBytes * sides_.a.lines_of_b);
  }

  /// Tiles too few for the GPU. The rows of a cluster must be one run, of which each block finishes a warp's or more.
  void try_parts(int columns) {
    const Target& target = search_.options.target;
    if (!search_.options.co_resident || group_axes(kernel_, sides_.a.rows, true).size() != 1) return;
    const int rows = kHopperRows / sides_.a.siblings;
    const std::int64_t tiles = ceil_div(kernel_.capacity_of(sides_.a.rows), rows) *
                               ceil_div(kernel_.capacity_of(sides_.b.rows), columns) *
                               kernel_.capacity_of(sides_.batch);
    const auto most =
        std::min<std::int64_t>({rows / kWarpRows, target.max_cluster_size, step_count(), target.sm_count / tiles});
    for (int parts = 2; parts <= most; parts *= 2) try_tile(columns, false, parts);
  }

  /// The stages are laid out once, for all shapes of a cluster.
  void try_tile(int columns, bool pipelined, int parts = 1) {
    ProductSchedule tile = sides_;
    tile.loop = HopperLoop{{.queued_tiles = pipelined ? 1 : 0}};
    tile.parts = tile.cluster_rows = parts;
    tile.rows = kHopperRows / tile.a.siblings / tile.parts;
    tile.columns = columns;
    tile.b.planes = is_split_ ? 2 : 1;
    if (ProductSchedule alone = tile; !choose_boxes(alone)) return;
    const StageBudget budget = pipelined
                                   ? StageBudget{.threads = kPipelinedStageThreads, .registers = kPipelinedRegisters}
                                   : StageBudget{.threads = kConsumerThreads, .holds_tile = repeats_work(kernel_)};
    std::vector<std::pair<Schedule, StageCost>> layouts;
    search_.for_each_epilogue(tile, budget, [&](Schedule& schedule, const StageCost& stages) {
      if (tile.parts > 1 && schedule.across != 0) return;
      schedule.threads = kWarpgroupLoopThreads + (pipelined ? budget.threads : 0);
      layouts.emplace_back(std::move(schedule), stages);
    });
    if (tile.parts > 1) {
      for (const auto& [layout, stages] : layouts) try_cluster(layout, stages, tile.parts, 1);
      return;
    }
    const bool has_clusters = search_.options.co_resident && search_.options.target.max_cluster_size >= 2;
    for (const auto& [down, across] : {std::pair(1, 1), {2, 1}, {1, 2}}) {
      for (const auto& [layout, stages] : layouts) {
        if (down * across == 1 || has_clusters) try_cluster(layout, stages, down, across);
      }
    }
  }

  void try_cluster(Schedule schedule, const StageCost& stages, int down, int across) {
    ProductSchedule& product = *schedule.product();
    product.cluster_rows = down;
    product.cluster_columns = across;
    schedule.cluster_size = down * across;
    if (tile_count(schedule, Side::row) < product.sharers_of_b() || tile_count(schedule, Side::column) < across ||
        !choose_boxes(product))
      return;
    shrink_boxes(kernel_, schedule, search_.options.target);
    mark_read_once(schedule);
    offer(schedule, stages);
  }

  void mark_read_once(Schedule& schedule) const {
    ProductSchedule& product = *schedule.product();
    const bool is_in_step = schedule.cluster_size == 1 && is_one_wave(schedule, search_.options.target);
    const auto mark = [&](FactorSchedule& factor, std::int64_t readers, int most_readers) {
      factor.boxes->needs_joint_start = readers > 1;
      factor.boxes->read_once = !factor.boxes->im2col && readers <= most_readers && search_.outgrows_l2(factor);
    };
    // A's readers are a band apart, so evicting its lines first costs up to 19%. B's are neighbours.
    mark(product.a, tile_count(schedule, Side::column), 1);
    mark(product.b, ceil_div(tile_count(schedule, Side::row), product.parts), is_in_step ? kMostJointReaders : 1);
  }

  bool choose_boxes(ProductSchedule& product) const {
    // Stages that split a side may start its tiles at any row, which only a K-major box can.
    const bool plain = kernel_.reductions.empty() || (group_axes(kernel_, product.a.rows, true).size() < 2 &&
                                                      group_axes(kernel_, product.b.rows, true).size() < 2);
    return choose_boxes(product.a, 0, product.multiplied_rows(), product.cluster_columns, plain) &&
           choose_boxes(product.b, 1, product.columns, product.sharers_of_b(), plain);
  }

  void offer(Schedule& schedule, const StageCost& stages) {
    ProductSchedule& product = *schedule.product();
    const int stage_bytes =
        (kHopperRows + product.columns * product.b.planes * product.b.siblings * product.a.lines_of_b) * kLineBytes;
    const std::int64_t steps = ceil_div(step_count(), product.parts);
    product.starts_cold = is_one_wave(schedule, search_.options.target);
    if (!search_.place_ring(schedule, std::get<HopperLoop>(product.loop), stage_bytes,
                            product_.prologue ? kMostPrologueStages : kMostStages, 0))
      return;
    Words words = {product.parts > 1 ? Word(Key::parts, {product.parts})
                                     : Word(Key::cluster_shape, {product.cluster_rows, product.cluster_columns})};
    if (product.queued_tiles() > 0) words.emplace_back(Key::pipelined);
    words.emplace_back(product.swapped ? Key::swapped : Key::direct);
    if (product.a.boxes->im2col || product.b.boxes->im2col) words.emplace_back(Key::im2col);
    if (product.a.repacked || product.b.repacked) words.emplace_back(Key::repacked);
    const auto price = [&](const Kernel& kernel, const Schedule& launched) {
      return search_.tile_time(launched, stages, search_.gpu.hopper.epilogue, steps,
                               hopper_step_microseconds(kernel, launched, search_.options.target));
    };
    search_.offer(schedule, words, price);
  }

  ProductSearch& search_;
  const Kernel& kernel_ = search_.kernel;
  const Product& product_ = kernel_.product.value();
  ProductSchedule sides_;
  struct Mappable {
    bool k_major, mn_major;
  };
  std::vector<Mappable> is_mappable_;  // A and B
  const bool may_copy_input_;
  const bool is_split_ = product_.is(MatmulMode::split);
  const bool is_narrow_ =
      product_.prologue || product_.element_bytes() == 1;  // its multipliers need all their registers
};

}  // namespace

void search_hopper(ProductSearch& search, bool swapped, bool may_copy_input) {
  HopperSearch(search, swapped, may_copy_input).run();
}

}  // namespace fusechain::plan
