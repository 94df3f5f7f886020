#include "codegen/declarations.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>

#include "codegen/stages.hpp"
#include "ir/spec.hpp"
#include "plan/schedule/dimensions.hpp"

namespace fusechain::codegen {
namespace {

// Leaves room for the masked coordinates past the end.
constexpr std::int64_t kLargestNarrowIndex = std::numeric_limits<int>::max() - (1 << 20);

class DeclarationWriter {
 public:
  DeclarationWriter(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule)
      : out_(out), kernel_(kernel), schedule_(schedule), point_(point_coordinates(schedule_)) {}

  void write_values() {
    write_shape();
    if (schedule_.product()) write_product(out_, kernel_, schedule_);
    const std::vector<std::uint32_t> stages = kernel_.stages_using();
    for (plan::ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (const auto* load = kernel_.values[id].as<plan::Load>()) {
        const bool read_once = std::has_single_bit(stages[id]) || plan::stepped_dimension(schedule_) == nullptr ||
                               schedule_.resident_offsets.contains(id);
        write_access(load_struct(kernel_, id), load->access, true, read_once);
      } else {
        write_value(kernel_.values[id], value_struct(kernel_, id));
      }
    }
  }

  void write_sinks() {
    for (int s = 0; s < std::ssize(kernel_.stores); ++s) {
      if (schedule_.turned_stores.contains(s)) {
        write_turned_store(s);
      } else {
        write_access(store_struct(s), kernel_.stores[s].access, false, true);
      }
    }
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) write_group(r);
  }

 private:
  [[nodiscard]] std::string dims_text(plan::AxisSet axes) const {
    return dims_where(schedule_, [&](const plan::Dimension& dim) { return (dim.set() & axes) != 0; });
  }

  [[nodiscard]] bool needs_wide_index() const {
    if (schedule_.has_accumulator_layout()) return false;
    std::int64_t largest = plan::product_over(schedule_, plan::kAllAxes, &plan::Tiling::blocks);
    for (const Coordinate& coordinate : point_) largest = std::max(largest, coordinate.reach);
    if (const plan::ProductSchedule* product = schedule_.product()) {
      for (const auto* axes : {&product->a.rows, &product->b.rows, &product->batch, &product->depth}) {
        largest = std::max(largest, kernel_.capacity_of(*axes));
      }
    }
    return largest > kLargestNarrowIndex;
  }

  [[nodiscard]] std::string tiling_text(const plan::Dimension& dim, bool may_shrink) const {
    const plan::Tiling& tiling = dim.tiling;
    const ir::Size extent = kernel_.extent_of(dim.axes);
    std::string text = fmt::format(".extent = {}{}", extent.divisor(), extent.varies() ? ", .varies = true" : "");
    const auto digit = [&](std::string_view name, std::int64_t value) {
      if (value > 1) text += fmt::format(", .{} = {}", name, value);
    };
    digit("vector", tiling.vector);
    digit("threads", tiling.threads);
    digit("repeats", tiling.repeats);
    if (tiling.outer_threads > 1) text += fmt::format(", .lanes = {}", tiling.lanes());
    digit("steps", tiling.steps);
    digit("slices", tiling.slices);
    if (may_shrink && plan::shrinks(kernel_, dim)) return text + ", .blocks = kAsNeeded";
    digit("blocks", tiling.blocks);
    if (schedule_.skew() && &dim == schedule_.dims.data()) text += ", .skewed = true";
    return tiling.interleaved ? text + ", .interleaved = true" : text;
  }

  void write_tilings(const std::vector<plan::Dimension>& dims, bool may_shrink) {
    out_.open("static constexpr Tiling kTilings[] =");
    for (const plan::Dimension& dim : dims) out_.line("{{{}}},", tiling_text(dim, may_shrink));
    out_.close(";");
  }

  void write_extents() {
    ir::Shape extents;
    for (const plan::Dimension& dim : schedule_.dims) extents.push_back(kernel_.extent_of(dim.axes));
    if (!ir::any_varies(extents)) return;
    std::string choice;
    for (std::size_t d = 0; d + 1 < extents.size(); ++d)
      choice += fmt::format("dim == {} ? {} : ", d, size_text(extents[d]));
    out_.line("static FC_DEVICE Index extent(int{}) {{ return {}{}; }}", choice.empty() ? "" : " dim", choice,
              size_text(extents.back()));
  }

  void write_shape() {
    out_.open(fmt::format("struct Shape : {}Defaults", schedule_.stream() ? "Stream" : "Shape"));
    if (needs_wide_index()) out_.line("using Index = i64;");
    write_tilings(schedule_.dims, /*may_shrink=*/!schedule_.has_accumulator_layout());
    write_extents();
    out_.constant_if_set("int", "kRegisterSteps", schedule_.register_steps);
    out_.constant_if_set("int", "kSharedSteps", schedule_.shared_steps);
    if (schedule_.across != 0) out_.constant("Dims", "kAcross", dims_text(schedule_.across));
    if (schedule_.crews() > 1)
      out_.line("static constexpr int kCrews = {}, kCrewBytes = {};", schedule_.crews(), schedule_.crew_bytes);
    if (const plan::StreamSchedule* stream = schedule_.stream()) {
      if (schedule_.across != 0) out_.constant("Scope", "kScope", stream->teams > 0 ? "Scope::grid" : "Scope::cluster");
      out_.constant_if_set("int", "kTeams", stream->teams);
      out_.constant_if_set("bool", "kBackwards", stream->backwards);
    }
    if (schedule_.skew()) {
      const std::vector<Coordinate> rows(point_.begin() + 1, point_.end());
      out_.line("static FC_DEVICE auto row_start(const auto& p) {{ return {}; }}",
                position_text(*schedule_.skew(), rows, kernel_.axes));
    }
    out_.close(";");
    out_.line("using L = Layout<Shape>;");
    out_.blank();
  }

  void write_bounds(const plan::Bounds& bounds) {
    if (!bounds.empty()) out_.function_of_point("bool", "contains", bounds_text(bounds, point_, kernel_.axes));
  }

  void write_value(const plan::Value& value, const std::string& name) {
    if (const auto* draw = value.as<plan::Draw>()) {
      start_access(name, draw->numbers, value.varies);
      write_run(plan::run_of(kernel_, schedule_, draw->numbers));
    } else if (const auto* pad = value.as<plan::Pad>()) {
      out_.open(fmt::format("struct {} : Region<{}>", name, dims_text(plan::varies(pad->bounds))));
      write_bounds(pad->bounds);
    } else if (const auto* position = value.as<plan::Position>()) {
      out_.open(fmt::format("struct {} : Region<{}>", name, dims_text(value.varies)));
      out_.function_of_point(storage_type(value.type), "at", position_text(position->position, point_, kernel_.axes));
    } else if (const auto* confine = value.as<plan::Confine>()) {
      out_.open(fmt::format("struct {} : Region<{}>", name, dims_text(value.varies)));
      out_.constant("IndexRange", "kRange",
                    std::array{"IndexRange::trusted", "IndexRange::checked",
                               "IndexRange::wrapping"}[static_cast<int>(confine->range)]);
      out_.size(storage_type(value.type), "extent", confine->extent);
      write_bounds(confine->bounds);
    } else {
      return;
    }
    out_.close_struct();
  }

  /// Each term in which the pieces differ picks its factor, so that a piece costs little more than its comparison.
  void write_pieces(const plan::Access& access) {
    const std::vector<plan::Segment> pieces = access.all_pieces();
    std::string choice;
    std::string parameters;
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      parameters += fmt::format(", auto of{}", i);
      choice += i + 1 < pieces.size() ? fmt::format("at < {} ? of{} : ", size_text(pieces[i + 1].start), i)
                                      : fmt::format("of{}", i);
    }
    out_.line("using Data = Pieces<Element, {}>;", pieces.size());
    out_.open(fmt::format("static FC_DEVICE auto pick([[maybe_unused]] const L::Point& p{})", parameters));
    out_.line("const auto at = {};", position_text(access.seam, point_, kernel_.axes));
    out_.line("return {};", choice);
    out_.close();

    const auto is_large = [&](const plan::Segment& piece) {
      return std::max(piece.offset.highest(kernel_.axes).at_capacity(),
                      -piece.offset.lowest(kernel_.axes).at_capacity()) > kLargestNarrowIndex / 4;
    };
    const bool is_wide = std::ranges::any_of(pieces, is_large);
    plan::Affine common = access.offset + plan::Affine(-access.offset.offset());
    const auto picked = [&](const auto& factor_of) {
      std::vector<std::string> factors;
      for (const plan::Segment& piece : pieces) factors.push_back(size_text(factor_of(piece.offset)));
      return fmt::format(fmt::runtime(is_wide ? "i64{{pick(p, {})}}" : "pick(p, {})"), join(factors, ", "));
    };
    std::vector<std::string> terms = {picked([](const plan::Affine& offset) { return offset.offset(); })};
    for (int axis = 0; axis < std::ssize(kernel_.axes); ++axis) {
      const auto stride_of = [&](const plan::Affine& offset) { return offset.stride(axis); };
      if (std::ranges::all_of(pieces,
                              [&](const plan::Segment& piece) { return stride_of(piece.offset) == stride_of(common); }))
        continue;
      terms.push_back(
          fmt::format("{} * {}", picked(stride_of), position_text(plan::Affine::of_axis(axis), point_, kernel_.axes)));
      common = common.without(plan::only(axis));
    }
    terms.push_back(position_text(common, point_, kernel_.axes));
    out_.function_of_point("auto", "offset", join(terms, " + "));
  }

  void write_run(const plan::Run& run) {
    if (run.length == 1) return;
    out_.constant_if_set("int", "kAlong", run.along);
    out_.constant("int", "kRun", run.length);
    out_.constant_if_set("bool", "kRunIsUniform", run.uniform);
    out_.constant_if_set("bool", "kRunIsReversed", run.reversed);
  }

  void start_access(const std::string& name, const plan::Access& access, plan::AxisSet over) {
    out_.open(fmt::format("struct {} : Access<{}, {}>", name, storage_type(access.array.dtype), dims_text(over)));
    if (access.pieces.empty()) {
      out_.function_of_point("auto", "offset", position_text(access.offset, point_, kernel_.axes));
    } else {
      write_pieces(access);
    }
    write_bounds(access.bounds);
  }

  [[nodiscard]] bool is_linear(const plan::Access& access) const {
    return access.is_plain() && std::ranges::all_of(schedule_.dims, [&](const plan::Dimension& dim) {
             return dim.tiling.slots() == 1 || plan::spans(access.offset, dim.axes, kernel_.axes).size() <= 1;
           });
  }

  void write_access(const std::string& name, const plan::Access& access, bool is_load, bool touched_once) {
    start_access(name, access, access.varies());
    out_.constant_if_set("bool", "kIsLinear", plan::has_constant_offsets(schedule_) && is_linear(access));
    const plan::Run run = plan::run_of(kernel_, schedule_, access);
    write_run(run);
    if (run.length > 1) {
      const bool partial_runs = (run.along == 0 && schedule_.skew()) ||
                                !is_multiple(kernel_.extent_of(schedule_.dims[run.along].axes), run.length);
      if (is_load && !run.uniform && partial_runs && !is_multiple(access.array.elements, run.length))
        out_.size("i64", "ragged_end", access.array.elements);
    }
    if (is_load && schedule_.is_sliding()) write_sources(plan::run_sources(kernel_, schedule_, access));
    // Evicting early costs a plain stream up to 10%, so it is only for kernels that keep other data waiting in L2.
    const bool whole =
        kernel_.bytes(access) == plan::point_count(kernel_.axes, kernel_.value_axes()) * size_of(access.array.dtype);
    const plan::StreamSchedule* stream = schedule_.stream();
    if (touched_once && whole && stream != nullptr && stream->teams > 0 && stream->prefetched_steps == 0) {
      out_.constant("Reuse", "kReuse", "Reuse::none");
    } else if (is_load && whole && run.along > 0 && !schedule_.is_sliding()) {
      out_.constant("Reuse", "kReuse", "Reuse::nearby");
    }
    out_.close_struct();
  }

  void write_turned_store(int position) {
    const plan::Access& access = kernel_.stores[position].access;
    const plan::TurnedStore& store = schedule_.turned_stores.at(position);
    const plan::Schedule turned = plan::as_stored(schedule_, position);
    start_access(store_struct(position), access, access.varies());
    out_.constant_if_set("bool", "kIsLinear", is_linear(access));
    const plan::Run run = plan::run_of(kernel_, turned, access);
    out_.constant_if_set("int", "kAlong", run.along);
    out_.constant_unless(1, "int", "kRun", run.length);
    out_.open("struct Turned : Shape");
    write_tilings(turned.dims, /*may_shrink=*/false);
    out_.close(";");
    std::vector<std::string> terms;
    for (std::size_t d = store.units.size(); d-- > 0;) {
      if (store.units[d] > 0) terms.push_back(fmt::format("p[{}] * {}", d, store.units[d]));
    }
    out_.function_of_point("int", "place", join(terms, " + "));
    out_.line("static constexpr int kRoundSlots = {}, kWrittenRun = {}, kBuffer = {}, kBufferBytes = {};",
              store.round_slots, store.written_run, schedule_.turning_offset, plan::turning_bytes(schedule_));
    out_.close_struct();
  }

  void write_sources(const std::vector<int>& sources) {
    if (plan::fetch_count(sources) < std::ssize(sources)) out_.table("source", "run", sources);
  }

  void write_group(std::size_t r) {
    const plan::Reduction& reduction = kernel_.reductions[r];
    out_.open(fmt::format("struct {} : Group<{}, {}>", group_struct(r), dims_text(reduction.kept),
                          dims_text(reduction.reduced)));
    if (schedule_.scopes[r] == plan::Scope::cluster) out_.constant("Scope", "kScope", "Scope::cluster");
    if (schedule_.scopes[r] == plan::Scope::grid) {
      out_.constant("Scope", "kScope", "Scope::grid");
      out_.constant_if_set("bool", "kRelay", !reduction.is_scan() && plan::merge_shape(schedule_, reduction).relays);
    }
    out_.constant_if_set("int", "kScratch", schedule_.scratch_offsets[r]);
    write_bounds(reduction.bounds);
    out_.close_struct();
    if (!reduction.is_split) return;
    start_access(partials_struct(r), reduction.partials.first, reduction.kept);
    out_.line("static constexpr i64 kPartStride = {}, kFieldStride = {};", reduction.partials.part_stride,
              reduction.partials.field_stride);
    out_.close_struct();
  }

  Writer& out_;
  const plan::Kernel& kernel_;
  const plan::Schedule& schedule_;
  const std::vector<Coordinate> point_;
};

}  // namespace

void write_declarations(Writer& out, const plan::ScheduledKernel& scheduled) {
  DeclarationWriter writer(out, scheduled.kernel, scheduled.schedule);
  writer.write_values();
  writer.write_sinks();
}

void write_value_declarations(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule) {
  DeclarationWriter(out, kernel, schedule).write_values();
}

}  // namespace fusechain::codegen
