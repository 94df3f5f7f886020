#include "codegen/formulas.hpp"

#include "codegen/declarations.hpp"
#include "plan/kernel/formulas.hpp"
#include "plan/schedule/dimensions.hpp"

namespace fusechain::codegen {

std::string open_formulas(Writer& out, std::string_view space, const plan::Kernel& formulas,
                          const plan::Schedule& layout, const Parameters& parameters) {
  out.line("namespace {} {{", space);
  write_value_declarations(out, formulas, layout);
  std::map<std::string, std::string> members;
  for (const plan::Value& value : formulas.values) {
    if (const auto* scalar = value.as<plan::Scalar>()) members[parameters.scalars.at(scalar->slot)] = "float";
    if (value.as<plan::Load>() == nullptr) continue;
    for (const plan::Segment& piece : value.as<plan::Load>()->access.all_pieces())
      members[parameters.pointers.at(piece.array.buffer)] = fmt::format("const {}*", storage_type(piece.array.dtype));
  }
  out.open("struct Formulas");
  out.line("using Layout = L;");
  std::vector<std::string> names;
  for (const auto& [name, type] : members) out.line("{} {};", type, names.emplace_back(name));
  return fmt::format("{}::Formulas{{{}}}", space, join(names, ", "));
}

void close_formulas(Writer& out, std::string_view space) {
  out.close(";");
  out.line("}}  // namespace {}", space);
  out.blank();
}

std::string write_prologue(Writer& out, const plan::ScheduledKernel& scheduled, const Parameters& parameters) {
  const plan::Prologue& prologue = scheduled.kernel.product.value().prologue.value();
  const plan::ProductSchedule& product = *scheduled.schedule.product();
  std::optional<plan::ValueId> result = prologue.result;
  const plan::Kernel formulas = plan::formulas_of(scheduled.kernel.axes, prologue.values, {&result});
  plan::Schedule layout;
  layout.source = plan::AttentionSchedule{};
  // The slower axes of K get a dimension of their own, so that what varies only with them is fetched once for a line.
  constexpr int kTerms = plan::kLineBytes / 2;
  std::vector<int> faster;
  std::vector<int> slower;
  for (const int axis : product.depth) {
    const ir::Size covered = formulas.extent_of(faster);
    (!covered.varies() && is_multiple(covered, kTerms) ? slower : faster).push_back(axis);
  }
  layout.dims = plan::held_dimensions(formulas, {faster, product.a.rows, product.batch}, kTerms);
  layout.dims.push_back({.axes = slower, .extent = formulas.capacity_of(slower), .tiling = {}});
  // The loop takes whole steps, and the stages may start a tile at any row.
  const std::int64_t terms = plan::round_up(product.depth_extent.at_capacity(), kTerms * product.a.lines_of_b);
  layout.dims[slower.empty() ? 0 : 3].tiling.blocks =
      plan::ceil_div(terms, slower.empty() ? kTerms : layout.dims[0].extent);
  layout.dims[1].tiling.blocks += product.rows / plan::kWarpRows;

  const std::string made = open_formulas(out, "prologue", formulas, layout, parameters);
  out.open("FC_DEVICE auto operand(const auto& tile) const");
  out.line("return {};", ValueWriter(out, formulas, layout, parameters).write(result.value()));
  out.close();
  out.open("FC_DEVICE void prefetch([[maybe_unused]] const L::Point& first) const");
  for (plan::ValueId id = 0; id < std::ssize(formulas.values); ++id) {
    const auto* load = formulas.values[id].as<plan::Load>();
    if (load != nullptr && (load->access.varies() & plan::set_of(slower)) != 0)
      out.line("prefetch_steps<{}, L>(first, {}, 0, 1);", load_struct(formulas, id), data_of(parameters, load->access));
  }
  out.close();
  close_formulas(out, "prologue");
  return made;
}

}  // namespace fusechain::codegen
