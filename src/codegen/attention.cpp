#include "codegen/attention.hpp"

#include "codegen/formulas.hpp"
#include "plan/kernel/formulas.hpp"
#include "plan/schedule/attention/attention.hpp"
#include "plan/schedule/dimensions.hpp"

namespace fusechain::codegen {
namespace {

using plan::ValueId;

class AttentionWriter {
 public:
  AttentionWriter(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters)
      : out_(out), kernel_(scheduled.kernel), schedule_(scheduled.schedule), parameters_(parameters) {}

  std::string write() {
    write_tile();
    for (const plan::Role operand : attention_.roles()) write_operand(operand);
    const std::string scores = write_scores();
    const std::string judge = write_masks();
    // Without partners, the queries fill their place.
    const bool has_partners = attention_.products() > 1;
    return fmt::format("{}_attention<L, Attention, Queries, Keys, Values, {}>(q, k, v, {}, {}, {}",
                       to_string(loop_.loop), has_partners ? "Partners" : "Queries", has_partners ? "p" : "q", scores,
                       judge);
  }

 private:
  void write_tile() {
    const DType dtype = attention_.dtype();
    const ir::Size keys = kernel_.extent_of(attention_.key_axes);
    out_.open("struct Attention : AttentionDefaults");
    out_.constant("Operands", "kOperands", fmt::format("Operands::{}", dtype == f32 ? "tf32" : to_string(dtype)));
    out_.line("static constexpr int kRows = {}, kKeys = {}, kDepth = {}, kColumns = {};", loop_.rows, loop_.keys,
              kernel_.capacity_of(attention_.depth_axes), loop_.columns);
    out_.constant("int", "kLoopBytes", loop_.loop_bytes);
    if (loop_.loop == plan::Key::hopper) {
      out_.line("static constexpr int kBlocks = {}, kStages = {}, kQueryStages = {};", schedule_.blocks, loop_.stages,
                loop_.query_stages);
      out_.line("static constexpr int kRegisters = {}, kLoaderRegisters = {};", loop_.registers,
                loop_.loader_registers);
      out_.constant("bool", "kIsPipelined", loop_.pipelined);
    } else {
      const bool is_direct = dtype != f32 || attention_.mode == MatmulMode::tf32;
      out_.constant("Arithmetic", "kArithmetic",
                    fmt::format("Arithmetic::{}", is_direct ? "tensor" : to_string(attention_.mode)));
    }
    out_.constant_unless(true, "bool", "kHasSoftmax", attention_.has_softmax());
    out_.constant_unless(1, "int", "kProducts", attention_.products());
    out_.constant_unless(1, "int", "kSums", attention_.sums());
    out_.constant_unless(1, "int", "kParts", attention_.parts);
    out_.constant_unless<std::int64_t>(1, "int", "kBand", loop_.band);
    // A part that has no keys takes the tile past the end.
    out_.constant_if_set("bool", "kKeysAreRagged",
                         !is_multiple(keys, loop_.keys) || (keys.varies() && attention_.parts > 1));
    out_.constant_unless<std::string>("1.0f", "float", "kScale", literal_text(attention_.scores.scale));
    out_.size("int", "heads", kernel_.extent_of(attention_.head_axes));
    out_.size("int", "rows", kernel_.extent_of(attention_.row_axes));
    out_.size("int", "keys", keys);
    out_.close_struct();
  }

  void write_operand(plan::Role operand) {
    out_.open(fmt::format("struct {}", std::array{"Queries", "Keys", "Values", "Partners"}[static_cast<int>(operand)]));
    out_.constant("int", "kWidth", kernel_.capacity_of(attention_.element_axes(operand)));
    loop_.loop == plan::Key::hopper ? write_mapped(operand) : write_copied(operand);
    out_.close_struct();
  }

  void write_mapped(plan::Role operand) {
    const plan::MappedMatrices mapped = plan::mapped_matrices(kernel_, loop_, operand).value();
    std::vector<std::string> corner;
    for (const auto& [span, box, is_of_heads] : std::span(mapped.sides).subspan(1)) {
      const bool is_outermost = span.unit * span.extent == kernel_.extent_of(attention_.head_axes);
      corner.push_back(is_of_heads ? digit_text("head", span, is_outermost) : "0");
    }
    out_.constant("int", "kBoxRows", mapped.box_rows());
    out_.constant("bool", "kIsReadOnce", loop_.reads_keys_once);
    out_.line("static FC_DEVICE HeadCorner corner([[maybe_unused]] int head) {{ return {{{}}}; }}", join(corner, ", "));
  }

  void write_copied(plan::Role operand) {
    const std::vector<int>& rows = attention_.line_axes(operand);
    const std::vector<Coordinate> coordinates = {
        {"row", rows, kernel_.capacity_of(rows)},
        {"head", attention_.head_axes, kernel_.capacity_of(attention_.head_axes)}};
    out_.line("using Element = {};", storage_type(attention_.dtype()));
    out_.constant("int", "kRun", loop_.runs.at(operand));
    out_.size("int", "rows", kernel_.extent_of(rows));
    out_.line("static FC_DEVICE auto offset([[maybe_unused]] int head, [[maybe_unused]] int row) {{ return {}; }}",
              position_text(attention_.access(operand).offset, coordinates, kernel_.axes));
  }

  /// A layout over the keys, the rows and the heads, in which each warp is on its own.
  [[nodiscard]] plan::Schedule score_layout() const {
    std::vector<plan::Dimension> dims =
        plan::held_dimensions(kernel_, {attention_.key_axes, attention_.row_axes, attention_.head_axes}, loop_.keys);
    // The warps of a last tile also weigh rows that do not exist.
    dims[1].tiling.blocks = plan::round_up(dims[1].extent, loop_.rows) / plan::kWarpRows;
    return plan::formula_layout(std::move(dims));
  }

  std::string write_scores() {
    std::optional<ValueId> logit = attention_.scores.logit;
    std::optional<ValueId> clear_logit = attention_.scores.clear_logit;
    std::optional<ValueId> weight = attention_.scores.weight;
    std::optional<ValueId> clear_weight = attention_.scores.clear_weight;
    const plan::Kernel formulas =
        plan::formulas_of(kernel_.axes, attention_.scores.values, {&logit, &clear_logit, &weight, &clear_weight});
    const plan::Schedule layout = score_layout();
    const std::string made = open_formulas(out_, "scores", formulas, layout, parameters_);
    const auto write = [&](std::string_view name, std::optional<ValueId> first, std::optional<ValueId> second = {}) {
      if (!first) return;
      out_.open(fmt::format("FC_DEVICE auto {}(const HeldTile<L>& tile) const", name));
      ValueWriter values(out_, formulas, layout, parameters_);
      const std::string result = values.write(*first);
      out_.line("return {};", second ? fmt::format("Both{{{}, {}}}", result, values.write(*second)) : result);
      out_.close();
    };
    write("logit", logit, attention_.has_softmax() ? std::nullopt : weight);
    write("clear_logit", clear_logit, clear_weight);
    attention_.has_softmax() ? write("weight", weight) : write_prefetch(formulas);
    close_formulas(out_, "scores");
    return made;
  }

  /// Where the queries pass through, each tile needs their statistics.
  void write_prefetch(const plan::Kernel& formulas) {
    out_.open("FC_DEVICE void prefetch([[maybe_unused]] const Tile<L>& tile) const");
    for (ValueId id = 0; id < std::ssize(formulas.values); ++id) {
      const plan::Value& value = formulas.values[id];
      const bool is_of_keys = (value.varies & plan::set_of(attention_.key_axes)) != 0 &&
                              (value.varies & plan::set_of(attention_.row_axes)) == 0;
      if (const auto* load = value.as<plan::Load>(); load != nullptr && is_of_keys && value.operands.empty())
        out_.line("prefetch_near<{}>(tile, {});", load_struct(formulas, id), data_of(parameters_, load->access));
    }
    out_.close();
  }

  std::string write_masks() {
    std::optional<ValueId> is_hidden = attention_.scores.is_hidden;
    std::optional<ValueId> is_masked = attention_.scores.is_masked;
    if (!is_hidden && !is_masked) return "NoJudge{}";
    const plan::Kernel formulas = plan::formulas_of(kernel_.axes, attention_.scores.values, {&is_hidden, &is_masked});
    plan::Schedule layout = score_layout();
    for (plan::Dimension& dim : layout.dims) dim.tiling = {.blocks = dim.extent};
    const std::string made = open_formulas(out_, "masks", formulas, layout, parameters_);
    write_judge(out_, formulas, layout, attention_, parameters_, is_hidden, is_masked);
    close_formulas(out_, "masks");
    return made;
  }

  Writer& out_;
  const plan::Kernel& kernel_;
  const plan::Schedule& schedule_;
  const Parameters& parameters_;
  const plan::Attention& attention_ = kernel_.attention.value();
  const plan::AttentionSchedule& loop_ = *schedule_.attention();
};

}  // namespace

std::string write_attention(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  return AttentionWriter(out, scheduled, parameters).write();
}

}  // namespace fusechain::codegen
