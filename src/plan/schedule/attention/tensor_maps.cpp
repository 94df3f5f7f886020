#include <algorithm>

#include "plan/schedule/attention/attention.hpp"

namespace fusechain::plan {

std::optional<MappedMatrices> mapped_matrices(const Kernel& kernel, const AttentionSchedule& schedule, Role operand) {
  const Attention& attention = kernel.attention.value();
  const Access& access = attention.access(operand);
  const std::vector<int>& elements = attention.element_axes(operand);
  const int unit = kVectorBytes / size_of(access.array.dtype);
  if (!access.array.aligned || access.offset.without(set_of(elements)).alignment(unit) != unit) return std::nullopt;

  const Span none = {1, 1, unit};  // even that needs a valid stride
  const int tile = schedule.tile_rows(operand);
  std::vector<Span> rows = spans(access.offset, attention.line_axes(operand), kernel.axes);
  if (rows.empty()) rows.push_back(none);
  std::vector<MappedMatrices::Side> sides;
  for (const Span& span : rows)
    sides.push_back({span, static_cast<std::uint32_t>(rows.size() == 1 ? tile : span.extent.at_capacity())});
  for (const Span& span : spans(access.offset, attention.head_axes, kernel.axes)) {
    if (span.stride != 0) sides.push_back({span, 1, true});
  }
  if (sides.size() > 4 || rows.size() > 2 ||
      std::ranges::any_of(rows, [](const Span& span) { return span.stride == 0; }))
    return std::nullopt;
  sides.resize(4, {none});
  const MappedMatrices mapped = {kernel.extent_of(elements), {sides[0], sides[1], sides[2], sides[3]}};
  return mapped.box_rows() <= tile ? std::optional(mapped) : std::nullopt;
}

}  // namespace fusechain::plan
