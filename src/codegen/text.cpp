#include "codegen/text.hpp"

#include <bit>
#include <cmath>
#include <limits>

namespace fusechain::codegen {

void Writer::open(std::string_view head) {
  append(fmt::format("{} {{", head));
  ++depth_;
}

void Writer::close(std::string_view tail) {
  --depth_;
  append(fmt::format("}}{}", tail));
}

void Writer::close_struct() {
  close(";");
  blank();
}

void Writer::table(std::string_view name, std::string_view parameter, const std::vector<int>& values) {
  open(fmt::format("static FC_DEVICE int {}(int {})", name, parameter));
  line("static constexpr short kTable[] = {{{}}};", fmt::join(values, ", "));
  line("return kTable[{}];", parameter);
  close();
}

void Writer::function_of_point(std::string_view type, std::string_view name, const std::string& body,
                               std::string_view more) {
  const bool reads_point = body.find("p[") != std::string::npos;
  line("static FC_DEVICE {} {}(const L::Point&{}{}) {{ return {}; }}", type, name, reads_point ? " p" : "", more, body);
}

void Writer::append(std::string_view line) {
  text_.append(2 * static_cast<std::size_t>(depth_), ' ').append(line) += '\n';
}

std::string float_literal(plan::Literal literal) {
  const auto value = std::bit_cast<float>(literal.bits);
  if (std::isinf(value)) return value > 0 ? "infinity()" : "-infinity()";
  if (std::isnan(value) || std::fpclassify(value) == FP_SUBNORMAL) return fmt::format("from_bits({:#x})", literal.bits);
  // fmt writes the shortest decimal that reads back as the same float.
  const std::string digits = fmt::format("{}", value);
  return digits + (digits.find_first_of(".e") == std::string::npos ? ".0f" : "f");
}

std::vector<Coordinate> point_coordinates(const plan::Schedule& schedule) {
  std::vector<Coordinate> point;
  point.reserve(schedule.dims.size());
  for (const plan::Dimension& dim : schedule.dims) {
    point.push_back({fmt::format("p[{}]", point.size()), dim.axes, dim.tiling.block_extent() * dim.tiling.blocks});
  }
  return point;
}

std::string position_text(const plan::Affine& function, const std::vector<Coordinate>& coordinates,
                          const plan::Axes& axes) {
  std::vector<std::pair<std::string, std::int64_t>> terms;
  auto largest = static_cast<double>(std::abs(function.offset()));
  for (std::size_t slowest = coordinates.size(); slowest-- > 0;) {
    const Coordinate& coordinate = coordinates[slowest];
    const std::vector<plan::Span> spans = plan::spans(function, coordinate.axes, axes);
    for (auto span = spans.rbegin(); span != spans.rend(); ++span) {
      if (span->stride == 0) continue;
      const bool outermost = span == spans.rbegin();
      std::string digit = coordinate.name;
      if (!outermost) digit = fmt::format("digit<{}, {}>({})", span->unit, span->extent, digit);
      if (outermost && span->unit > 1) digit = fmt::format("digit<{}>({})", span->unit, digit);
      terms.emplace_back(digit, span->stride);
      const std::int64_t count = outermost ? coordinate.reach / span->unit + 1 : span->extent;
      largest += static_cast<double>(count) * std::abs(static_cast<double>(span->stride));
    }
  }
  const bool wide = largest > std::numeric_limits<int>::max();
  std::vector<std::string> parts;
  for (const auto& [digit, stride] : terms) {
    const std::string factor = wide ? fmt::format("i64{{{}}}", digit) : digit;
    parts.push_back(stride == 1 ? factor : fmt::format("{} * {}", factor, stride));
  }
  if (parts.empty()) return fmt::format("{}", function.offset());
  if (function.offset() == 0) return join(parts, " + ");
  return fmt::format("{} {} {}", join(parts, " + "), function.offset() < 0 ? '-' : '+', std::abs(function.offset()));
}

std::string bounds_text(const plan::Bounds& bounds, const std::vector<Coordinate>& coordinates, const plan::Axes& axes,
                        std::string_view conjunction) {
  std::vector<std::string> conditions;
  for (const plan::Bound& bound : bounds) {
    conditions.push_back(
        fmt::format("is_below<{}>({})", bound.extent, position_text(bound.position, coordinates, axes)));
  }
  return join(conditions, conjunction);
}

}  // namespace fusechain::codegen
