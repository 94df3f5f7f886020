#include "codegen/formulas.hpp"

#include "codegen/declarations.hpp"
#include "plan/kernel/formulas.hpp"
#include "plan/schedule/product/hopper/hopper.hpp"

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
  std::optional<plan::ValueId> result = prologue.codes ? prologue.codes->code : prologue.result;
  std::optional<plan::ValueId> scale = prologue.codes ? prologue.codes->scale : std::nullopt;
  const plan::Kernel formulas = plan::formulas_of(scheduled.kernel.axes, prologue.values, {&result, &scale});
  const plan::Schedule layout = plan::formula_layout(plan::prologue_dimensions(formulas, product));

  const std::string made = open_formulas(out, "prologue", formulas, layout, parameters);
  const auto write_function = [&](std::string_view name, std::optional<plan::ValueId> value) {
    out.open(fmt::format("FC_DEVICE auto {}([[maybe_unused]] const auto& tile) const", name));
    out.line("return {};", value ? ValueWriter(out, formulas, layout, parameters).write(*value) : "uniform<L>(1.0f)");
    out.close();
  };
  write_function("operand", result);
  if (const auto& codes = prologue.codes) {
    out.line("static constexpr int kLeastCode = {}, kCodeOffset = {};", codes->least, codes->plus);
    write_function("scale", scale);
  }
  out.open("FC_DEVICE void prefetch([[maybe_unused]] const L::Point& first) const");
  for (plan::ValueId id = 0; id < std::ssize(formulas.values); ++id) {
    const auto* load = formulas.values[id].as<plan::Load>();
    if (load != nullptr && (load->access.varies() & layout.dims.back().set()) != 0)
      out.line("prefetch_steps<{}, L>(first, {}, 0, 1);", load_struct(formulas, id), data_of(parameters, load->access));
  }
  out.close();
  close_formulas(out, "prologue");
  return made;
}

}  // namespace fusechain::codegen
