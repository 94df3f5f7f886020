#include "codegen/declarations.hpp"

#include <limits>
#include <span>
#include <tuple>

#include "plan/schedule/product/patch/patch.hpp"

namespace fusechain::codegen {
namespace {

using plan::Side;

/// Those of the axes that have more than one point.
std::vector<int> moving(std::vector<int> list, const plan::Axes& axes) {
  std::erase_if(list, [&](int axis) { return axes[axis] == 1; });
  return list;
}

class ProductWriter {
 public:
  ProductWriter(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule)
      : out_(out), kernel_(kernel), schedule_(schedule), product_(*schedule.product()) {}

  void write() {
    out_.open("struct Product : ProductDefaults");
    const DType dtype = kernel_.product.value().dtype();
    out_.constant("Operands", "kOperands", fmt::format("Operands::{}", dtype == f32 ? "tf32" : to_string(dtype)));
    std::visit([this](const auto& loop) { write_loop(loop); }, product_.loop);
  }

 private:
  [[nodiscard]] MatmulMode mode() const {
    return kernel_.product.value().dtype() == f32 ? kernel_.product.value().mode : MatmulMode::tf32;
  }

  void write_loop(const plan::PortableLoop& loop) {
    out_.constant("Arithmetic", "kArithmetic",
                  fmt::format("Arithmetic::{}", mode() == MatmulMode::tf32 ? "tensor" : to_string(mode())));
    out_.line("static constexpr int kWarpRows = {}, kStepBytes = {};", loop.warp_rows, loop.step_bytes);
    out_.size("L::Index", "depth", product_.depth_extent);
    finish_tile({});
    write_copied("A", product_.a, loop.runs[0]);
    write_copied("B", product_.b, loop.runs[1]);
  }

  void write_loop(const plan::HopperLoop& loop) {
    out_.constant("bool", "kSplit", mode() == MatmulMode::split);
    out_.size("L::Index", "depth", product_.depth_extent);
    out_.constant_unless(1, "int", "kParts", product_.parts);
    finish_tile(loop);
    write_mapped("A", product_.a);
    write_mapped("B", product_.b);
  }

  void write_loop(const plan::GatheringLoop& loop) {
    out_.constant("bool", "kSplit", mode() == MatmulMode::split);
    out_.constant_unless(1, "int", "kCrewColumns", product_.crew_columns());
    if (product_.crew_columns() < product_.crews()) out_.constant("int", "kCrewDistance", schedule_.blocks);
    finish_tile(loop, loop.keeps_weights);
    write_patched(loop.patch);
    write_mapped("B", product_.b);
  }

  void finish_tile(const plan::Ring& ring, bool keeps_weights = false) {
    out_.line("static constexpr int kRows = {}, kColumns = {}, kStages = {};", product_.rows, product_.columns,
              product_.stages);
    out_.constant_if_set("bool", "kKeepsWeights", keeps_weights);
    out_.line("static constexpr int kWave = {}, kBand = {};", product_.wave, product_.band);
    out_.constant_unless(1, "int", "kClusterRows", product_.cluster_rows);
    out_.constant_unless(1, "int", "kClusterColumns", product_.cluster_columns);
    out_.constant("int", "kStagingOffset", ring.staging_offset);
    if (!schedule_.is_unstaged())
      out_.line("static constexpr int kPitch = {}, kStagedRun = {};", product_.pitch, product_.staged_run);
    if (ring.queued_tiles > 0) {
      out_.line("static constexpr int kQueuedTiles = {}, kStagedBytes = {};", ring.queued_tiles, product_.staged_bytes);
    }
    if (const int count = product_.siblings(); count > 1)
      out_.line("static constexpr int kSiblings = {}, kSiblingBytes = {};", count, product_.staged_bytes / count);
    out_.constant_if_set("bool", "kTransposed", product_.transposed);
    out_.constant_if_set("int", "kBarrierOffset", ring.barrier_offset);
    for (const auto& [name, side] : {std::pair("kRowDims", Side::row), std::pair("kColumnDims", Side::column)}) {
      out_.constant("Dims", name,
                    dims_where(schedule_, [wanted = side](const auto& dim) { return dim.side == wanted; }));
    }
    write_side("row", Side::row);
    write_side("column", Side::column);
    write_side("batch", Side::batch);
    out_.close_struct();
  }

  void write_side(std::string_view name, Side side) {
    std::vector<std::string> terms;
    for (std::size_t d = schedule_.dims.size(); d-- > 0;) {
      const plan::Dimension& dim = schedule_.dims[d];
      if (dim.side != side || dim.axes.empty()) continue;
      terms.push_back(dim.unit == 1 ? fmt::format("p[{}]", d) : fmt::format("p[{}] * {}", d, size_text(dim.unit)));
    }
    out_.function_of_point("L::Index", name, terms.empty() ? "0" : join(terms, " + "));
  }

  void write_mapped(std::string_view name, const plan::FactorSchedule& factor) {
    out_.open(fmt::format("struct {} : MappedFactor", name));
    out_.constant_unless(true, "bool", "kKMajor", factor.k_major);
    out_.constant("int", "kBoxRows", factor.boxes->rows);
    if (factor.boxes->may_lie_past_end) out_.size("int", "rows", kernel_.extent_of(factor.rows));
    out_.constant_if_set("bool", "kIsReadyEarly", factor.boxes->ready_early);
    out_.constant_if_set("bool", "kIsReadOnce", factor.boxes->read_once);
    if (kernel_.product.value().prologue && &factor == &product_.a) {
      out_.line("using Element = {};", storage_type(factor.access.array.dtype));
      out_.line("static constexpr int kPacked = {}, kLinesOfB = {};", factor.packed, factor.lines_of_b);
    }
    out_.constant_unless(1, "int", "kSiblings", factor.siblings);
    if (factor.boxes->im2col) write_slides(*factor.boxes->im2col);
    out_.close_struct();
  }

  void write_slides(const plan::Im2col& image) {
    out_.constant("int", "kChannels", image.channels);
    if (image.is_summed && !product_.batch.empty())
      out_.constant("int", "kPartWindows", product_.depth_extent.at_capacity());
    out_.open("static constexpr Slide kSlides[] =");
    for (const plan::Slide& slide : std::span(image.slides).first<3>()) {
      std::string text = fmt::format(".outputs = {}", size_text(slide.outputs));
      for (const auto& [name, value, usual] : {std::tuple("taps", slide.taps, 1),
                                               {"start", slide.start, 0},
                                               {"stride", slide.stride, 1},
                                               {"dilation", slide.dilation, 1}}) {
        if (value != usual) text += fmt::format(", .{} = {}", name, value);
      }
      out_.line("{{{}}},", text);
    }
    out_.close(";");
  }

  void write_copied(std::string_view name, const plan::FactorSchedule& factor, int run) {
    const plan::Access& access = factor.access;
    out_.open(fmt::format("struct {} : Factor<{}>", name, storage_type(access.array.dtype)));
    out_.constant_unless(true, "bool", "kKMajor", factor.k_major);
    out_.size("L::Index", "rows", kernel_.extent_of(factor.rows));
    out_.constant_unless(1, "int", "kRun", run);
    const std::vector<Coordinate> coordinates = {{"k", product_.depth, kernel_.capacity_of(product_.depth)},
                                                 {"row", factor.rows, kernel_.capacity_of(factor.rows)},
                                                 {"batch", product_.batch, kernel_.capacity_of(product_.batch)}};
    const auto function = [&](std::string_view head, const std::string& body) {
      out_.line("static FC_DEVICE {}(L::Index batch, L::Index row, L::Index k) {{ return {}; }}", head, body);
    };
    function("auto offset", position_text(access.offset, coordinates, kernel_.axes));
    plan::Bounds bounds = access.bounds;
    // A statistic over the matrices has tiles for as many as there can be.
    if (const ir::Size matrices = kernel_.extent_of(product_.batch); matrices.varies())
      bounds.push_back({plan::flattened(product_.batch, kernel_.axes), matrices});
    if (!bounds.empty()) function("bool contains", bounds_text(bounds, coordinates, kernel_.axes));
    out_.close_struct();
  }

  void write_patched(const plan::Patch& patch) {
    const plan::Access& access = patch.access;
    const std::int64_t rows = plan::point_count(patch.axes, plan::set_of(product_.a.rows));
    out_.open(fmt::format("struct A : PatchedFactor<{}>", storage_type(access.array.dtype)));
    out_.constant("int", "kChannels", patch.windows.channels);
    // The offset of a channel that pads the last chunk lies past the end.
    const std::int64_t reach =
        access.array.elements.at_capacity() + (patch.windows.channels + 64) * patch.windows.channel_stride;
    out_.constant(reach > std::numeric_limits<int>::max() ? "i64" : "int", "kChannelStride",
                  patch.windows.channel_stride);
    out_.constant("int", patch.is_planar ? "kRun" : "kRows", patch.is_planar ? product_.instruction_width() : rows);
    out_.line("static constexpr int kPixels = {}, kCells = {};", patch.pixels(), patch.cells);
    out_.line("static constexpr int kPatches = {}, kSharedOffset = {}, kSharedBytes = {};", patch.copies, patch.offset,
              patch.bytes);
    out_.constant_unless(1, "int", "kPixelRun", patch.pixel_run);
    out_.constant_unless(1, "int", "kChannelRun", patch.channel_run);
    out_.constant_unless(1, "int", "kInterleave", patch.interleave);
    out_.constant_unless(1, "int", "kTeams", patch.teams);
    out_.constant_if_set("bool", "kIsPlanar", patch.is_planar);

    // The corner counts over the kernel's own axes, and the pixel over those that the patch adds.
    plan::Axes axes = kernel_.axes;
    axes.insert(axes.end(), patch.axes.begin() + std::ssize(axes), patch.axes.end());
    std::vector<Coordinate> coordinates = point_coordinates(schedule_);
    coordinates.insert(coordinates.begin(), {"pixel", moving(patch.pixel_axes, patch.axes), patch.pixels()});
    out_.function_of_point("auto", "offset", position_text(access.offset, coordinates, axes), ", int pixel");
    if (!access.bounds.empty()) {
      out_.function_of_point("bool", "contains", bounds_text(access.bounds, coordinates, axes, " & "), ", int pixel");
    }
    const plan::Affine of_row = patch.pixel + plan::Affine(-patch.pixel.offset());
    out_.line("static FC_DEVICE int pixel_of_row(int row) {{ return {}; }}",
              position_text(of_row, {{"row", moving(product_.a.rows, patch.axes), rows}}, patch.axes));

    std::vector<std::int64_t> taps;
    for (const plan::Phase& phase : patch.windows.phases) taps.push_back(phase.taps());
    out_.line("static constexpr int kPhaseTaps[] = {{{}}};", fmt::join(taps, ", "));
    out_.table("pixel_of_tap", "tap", plan::tap_pixels(patch));
    out_.close_struct();
  }

  Writer& out_;
  const plan::Kernel& kernel_;
  const plan::Schedule& schedule_;
  const plan::ProductSchedule& product_;
};

}  // namespace

void write_product(Writer& out, const plan::Kernel& kernel, const plan::Schedule& schedule) {
  ProductWriter(out, kernel, schedule).write();
}

}  // namespace fusechain::codegen
