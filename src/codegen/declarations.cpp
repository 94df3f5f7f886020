#include "codegen/declarations.hpp"

#include <algorithm>
#include <bit>
#include <limits>

#include "codegen/stages.hpp"
#include "plan/dimensions.hpp"

namespace fusechain::codegen {
namespace {

using plan::Side;

// Leaves room for the masked coordinates past the end.
constexpr std::int64_t kLargestNarrowIndex = std::numeric_limits<int>::max() - (1 << 20);

class DeclarationWriter {
 public:
  DeclarationWriter(Writer& out, const plan::ScheduledKernel& scheduled)
      : out_(out), kernel_(scheduled.kernel), schedule_(scheduled.schedule) {
    for (const plan::Dimension& dim : schedule_.dims) {
      point_.push_back({fmt::format("p[{}]", point_.size()), dim.axes, dim.tiling.block_extent() * dim.tiling.blocks});
    }
  }

  void write() {
    write_shape();
    if (schedule_.product) write_product(*schedule_.product);
    const std::vector<std::uint32_t> stages = kernel_.stages_using();
    for (plan::ValueId id = 0; id < std::ssize(kernel_.values); ++id) {
      if (const auto* load = kernel_.values[id].as<plan::Load>()) {
        const bool read_once = std::has_single_bit(stages[id]) || plan::stepped_dimension(schedule_) == nullptr ||
                               schedule_.resident_offsets.contains(id);
        write_access(load_struct(kernel_, id), load->access, true, read_once);
      } else if (const auto* pad = kernel_.values[id].as<plan::Pad>()) {
        out_.open(fmt::format("struct {} : Region<{}>", region_struct(id), dims_text(plan::varies(pad->bounds))));
        write_bounds(pad->bounds);
        end_struct();
      }
    }
    for (std::size_t s = 0; s < kernel_.stores.size(); ++s)
      write_access(store_struct(s), kernel_.stores[s].access, false, true);
    for (std::size_t r = 0; r < kernel_.reductions.size(); ++r) write_group(r);
  }

 private:
  template <class T>
  void constant(std::string_view type, std::string_view name, const T& value) {
    out_.line("static constexpr {} {} = {};", type, name, value);
  }
  /// For members whose default is zero or false.
  template <class T>
  void constant_if_set(std::string_view type, std::string_view name, const T& value) {
    if (value != T{}) constant(type, name, value);
  }
  void function_of_point(std::string_view type, std::string_view name, const std::string& body) {
    const bool reads_point = body.find("p[") != std::string::npos;
    out_.line("static FC_DEVICE {} {}(const L::Point&{}) {{ return {}; }}", type, name, reads_point ? " p" : "", body);
  }
  void end_struct() {
    out_.close(";");
    out_.blank();
  }

  template <class Predicate>
  [[nodiscard]] std::string dims_where(Predicate predicate) const {
    std::string bits;
    for (const plan::Dimension& dim : schedule_.dims) bits.insert(bits.begin(), predicate(dim) ? '1' : '0');
    return "0b" + bits;
  }
  [[nodiscard]] std::string dims_text(plan::AxisSet axes) const {
    return dims_where([&](const plan::Dimension& dim) { return (dim.set() & axes) != 0; });
  }

  [[nodiscard]] bool needs_wide_index() const {
    std::int64_t largest = plan::product_over(schedule_, plan::kAllAxes, &plan::Tiling::blocks);
    for (const Coordinate& coordinate : point_) largest = std::max(largest, coordinate.reach);
    if (const auto& product = schedule_.product) {
      for (const auto* axes : {&product->a.rows, &product->b.rows, &product->batch, &product->depth}) {
        largest = std::max(largest, kernel_.extent_of(*axes));
      }
    }
    return largest > kLargestNarrowIndex;
  }

  [[nodiscard]] std::string tiling_text(const plan::Dimension& dim) const {
    const plan::Tiling& tiling = dim.tiling;
    std::string text = fmt::format(".extent = {}", dim.extent);
    const auto digit = [&](std::string_view name, std::int64_t value) {
      if (value > 1) text += fmt::format(", .{} = {}", name, value);
    };
    digit("vector", tiling.vector);
    digit("threads", tiling.threads);
    digit("repeats", tiling.repeats);
    digit("steps", tiling.steps);
    digit("slices", tiling.slices);
    digit("blocks", tiling.blocks);
    return schedule_.skew && &dim == schedule_.dims.data() ? text + ", .skewed = true" : text;
  }

  void write_shape() {
    out_.open(fmt::format("struct Shape : {}Defaults", schedule_.product ? "Shape" : "Stream"));
    if (needs_wide_index()) out_.line("using Index = i64;");
    out_.open("static constexpr Tiling kTilings[] =");
    for (const plan::Dimension& dim : schedule_.dims) out_.line("{{{}}},", tiling_text(dim));
    out_.close(";");
    constant_if_set("int", "kRegisterSteps", schedule_.register_steps);
    constant_if_set("int", "kSharedSteps", schedule_.shared_steps);
    if (schedule_.across) constant("Dims", "kAcross", dims_text(schedule_.dims[*schedule_.across].set()));
    if (schedule_.across && !schedule_.product)
      constant("Scope", "kScope", schedule_.teams > 0 ? "Scope::grid" : "Scope::cluster");
    constant_if_set("int", "kTeams", schedule_.teams);
    constant_if_set("bool", "kBackwards", schedule_.backwards);
    if (schedule_.skew) {
      const std::vector<Coordinate> rows(point_.begin() + 1, point_.end());
      out_.line("static FC_DEVICE auto row_start(const auto& p) {{ return {}; }}",
                position_text(*schedule_.skew, rows, kernel_.axes));
    }
    out_.close(";");
    out_.line("using L = Layout<Shape>;");
    out_.blank();
  }

  void write_product(const plan::ProductSchedule& product) {
    const DType dtype = product.a.access.array.dtype;
    const MatmulMode mode = dtype == f32 ? kernel_.product.value().mode : MatmulMode::tf32;
    out_.open("struct Product : ProductDefaults");
    constant("Operands", "kOperands", fmt::format("Operands::{}", dtype == f32 ? "tf32" : to_string(dtype)));
    if (product.hopper) {
      constant("bool", "kSplit", mode == MatmulMode::split);
      if (schedule_.blocks_per_sm > 1) constant("int", "kBlocksPerSm", schedule_.blocks_per_sm);
    } else {
      constant("Arithmetic", "kArithmetic",
               fmt::format("Arithmetic::{}", mode == MatmulMode::tf32 ? "tensor" : to_string(mode)));
      constant("int", "kWarpRows", product.warp_rows);
    }
    constant("L::Index", "kDepth", kernel_.extent_of(product.depth));
    out_.line("static constexpr int kRows = {}, kColumns = {}, kStages = {};", product.rows, product.columns,
              product.stages);
    out_.line("static constexpr int kBlocks = {}, kBand = {};", schedule_.blocks, product.band);
    if (product.cluster_rows > 1) constant("int", "kClusterRows", product.cluster_rows);
    if (product.cluster_columns > 1) constant("int", "kClusterColumns", product.cluster_columns);
    out_.line("static constexpr int kStagingOffset = {}, kPitch = {}, kStagedRun = {};", product.staging_offset,
              product.pitch, product.staged_run);
    constant_if_set("bool", "kTransposed", product.transposed);
    if (product.hopper) constant("int", "kBarrierOffset", product.barrier_offset);

    constant("Dims", "kRowDims", dims_where([](const plan::Dimension& dim) { return dim.side == Side::row; }));
    constant("Dims", "kColumnDims", dims_where([](const plan::Dimension& dim) { return dim.side == Side::column; }));
    write_side("row", Side::row);
    write_side("column", Side::column);
    write_side("batch", Side::batch);
    end_struct();
    write_factor("A", product, product.a);
    write_factor("B", product, product.b);
  }

  void write_side(std::string_view name, Side side) {
    std::vector<std::string> terms;
    for (std::size_t d = schedule_.dims.size(); d-- > 0;) {
      const plan::Dimension& dim = schedule_.dims[d];
      if (dim.side != side || dim.axes.empty()) continue;
      terms.push_back(dim.unit == 1 ? point_[d].name : fmt::format("{} * {}", point_[d].name, dim.unit));
    }
    function_of_point("L::Index", name, terms.empty() ? "0" : join(terms, " + "));
  }

  void write_factor(std::string_view name, const plan::ProductSchedule& product, const plan::FactorSchedule& factor) {
    const std::string base =
        product.hopper ? "MappedFactor" : fmt::format("Factor<{}>", storage_type(factor.access.array.dtype));
    out_.open(fmt::format("struct {} : {}", name, base));
    if (!factor.k_major) constant("bool", "kKMajor", false);
    constant_if_set("int", "kBoxRows", factor.box_rows);

    if (product.hopper) constant_if_set("bool", "kIsReadyEarly", factor.ready_early);
    if (!product.hopper) {
      constant("L::Index", "kExtent", kernel_.extent_of(factor.rows));
      if (factor.run > 1) constant("int", "kRun", factor.run);
      const std::vector<Coordinate> coordinates = {{"k", product.depth, kernel_.extent_of(product.depth)},
                                                   {"row", factor.rows, kernel_.extent_of(factor.rows)},
                                                   {"batch", product.batch, kernel_.extent_of(product.batch)}};
      const auto function = [&](std::string_view head, const std::string& body) {
        out_.line("static FC_DEVICE {}(L::Index batch, L::Index row, L::Index k) {{ return {}; }}", head, body);
      };
      function("auto offset", position_text(factor.access.offset, coordinates, kernel_.axes));
      if (!factor.access.bounds.empty())
        function("bool contains", bounds_text(factor.access.bounds, coordinates, kernel_.axes));
    }
    end_struct();
  }

  void write_bounds(const plan::Bounds& bounds) {
    if (!bounds.empty()) function_of_point("bool", "contains", bounds_text(bounds, point_, kernel_.axes));
  }

  void start_access(const std::string& name, const plan::Access& access, plan::AxisSet over) {
    out_.open(fmt::format("struct {} : Access<{}, {}>", name, storage_type(access.array.dtype), dims_text(over)));
    function_of_point("auto", "offset", position_text(access.offset, point_, kernel_.axes));
    write_bounds(access.bounds);
  }

  void write_access(const std::string& name, const plan::Access& access, bool is_load, bool touched_once) {
    start_access(name, access, access.varies());
    const plan::Run run = plan::run_of(kernel_, schedule_, access);
    if (run.length > 1) {
      constant_if_set("int", "kAlong", run.along);
      constant("int", "kRun", run.length);
      constant_if_set("bool", "kRunIsUniform", run.uniform);
      const bool partial_runs =
          (run.along == 0 && schedule_.skew) || schedule_.dims[run.along].extent % run.length != 0;
      if (is_load && !run.uniform && partial_runs && access.array.elements % run.length != 0) {
        constant("i64", "kRaggedEnd", access.array.elements);
      }
    }
    // Evicting early costs a plain stream up to 10%, so it is only for kernels that keep other data waiting in L2.
    const bool whole =
        kernel_.bytes(access) == plan::point_count(kernel_.axes, kernel_.value_axes()) * size_of(access.array.dtype);
    if (touched_once && whole && schedule_.teams > 0) {
      constant("Reuse", "kReuse", "Reuse::none");
    } else if (is_load && whole && run.along > 0) {
      constant("Reuse", "kReuse", "Reuse::nearby");
    }
    end_struct();
  }

  void write_group(std::size_t r) {
    const plan::Reduction& reduction = kernel_.reductions[r];
    out_.open(fmt::format("struct {} : Group<{}, {}>", group_struct(r), dims_text(reduction.kept),
                          dims_text(reduction.reduced)));
    if (schedule_.scopes[r] == plan::Scope::cluster) constant("Scope", "kScope", "Scope::cluster");
    if (schedule_.scopes[r] == plan::Scope::grid) {
      constant("Scope", "kScope", "Scope::grid");
      constant_if_set("bool", "kRelay", plan::merge_shape(schedule_, reduction).relays);
    }
    constant_if_set("int", "kScratch", schedule_.scratch_offsets[r]);
    write_bounds(reduction.bounds);
    end_struct();
    if (!reduction.is_split) return;
    start_access(partials_struct(r), reduction.partials.first, reduction.kept);
    out_.line("static constexpr i64 kPartStride = {}, kFieldStride = {};", reduction.partials.part_stride,
              reduction.partials.field_stride);
    end_struct();
  }

  Writer& out_;
  const plan::Kernel& kernel_;
  const plan::Schedule& schedule_;
  std::vector<Coordinate> point_;
};

}  // namespace

void write_declarations(Writer& out, const plan::ScheduledKernel& scheduled) {
  DeclarationWriter(out, scheduled).write();
}

}  // namespace fusechain::codegen
