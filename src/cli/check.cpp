#include "cli/check.hpp"

#include <algorithm>
#include <cmath>
#include <limits>

#include "chain/tf32_override.hpp"
#include "ir/elements.hpp"

namespace fusechain::cli {
namespace {

double scaled_error(DType dtype, double got, double expected, double typical) {
  if (std::isfinite(got) && std::isfinite(expected)) {
    const double excess = std::abs(got - expected) - ir::least_spacing(dtype);
    return excess <= 0 ? 0 : excess / (std::abs(expected) + typical);
  }
  const bool agree = got == ir::round_to(dtype, expected) || (std::isnan(got) && std::isnan(expected));
  return agree ? 0 : std::numeric_limits<double>::infinity();
}

}  // namespace

Comparison compare(const Array& result, const Sample& expected, double tolerance,
                   const std::vector<std::int64_t>& integers) {
  const DType dtype = result.spec().dtype();
  double squares = 0;
  double finite = 0;
  for (const double value : expected.values) {
    if (!std::isfinite(ir::round_to(dtype, value))) continue;
    squares += value * value;
    ++finite;
  }
  const double typical = finite == 0 ? 0 : std::sqrt(squares / finite);

  Comparison comparison{.elements = std::ssize(expected.values), .tolerance = tolerance};
  double squared_errors = 0;
  for (std::size_t i = 0; i < expected.values.size(); ++i) {
    const double got = result.get(expected.indices[i]);
    const double difference = got - expected.values[i];
    if (std::isfinite(difference)) squared_errors += difference * difference;
    double error = scaled_error(dtype, got, expected.values[i], typical);
    if (is_integer(dtype)) {
      const std::int64_t wanted =
          integers.empty() ? ir::truncate_to(dtype, expected.values[i]) : ir::wrap_to(dtype, integers[i]);
      error = result.element(expected.indices[i]).whole() == wanted ? 0 : std::numeric_limits<double>::infinity();
    }
    if (error > comparison.error) {
      comparison.error = error;
      comparison.worst_index = expected.indices[i];
      comparison.worst_got = got;
      comparison.worst_expected = expected.values[i];
    }
  }
  comparison.relative_l2 = squared_errors == 0 ? 0 : std::sqrt(squared_errors / squares);
  if (std::isinf(comparison.error)) comparison.relative_l2 = comparison.error;
  return comparison;
}

double default_tolerance(const Chain& chain, const Arrays& inputs, const Arrays& results, bool tf32_products) {
  // A cast or a product's own mode shows in chain text as a quoted string.
  const std::string text = chain.to_string();
  const auto names = [&](std::string_view format) { return text.find('"' + std::string(format) + '"') != text.npos; };
  const auto uses = [&](DType dtype) {
    const auto has_dtype = [&](const auto& named) { return named.second.spec().dtype() == dtype; };
    return names(to_string(dtype)) || std::any_of(inputs.begin(), inputs.end(), has_dtype) ||
           std::any_of(results.begin(), results.end(), has_dtype);
  };
  if (uses(f8e5m2) || uses(f8e4m3)) return uses(f8e5m2) ? 0.5 : 0.25;
  if (uses(bf16)) return 3e-2;
  if ((tf32_products || names("tf32")) && chain::permitted(MatmulMode::tf32) == MatmulMode::tf32) return 1e-2;
  return uses(f16) ? 4e-3 : 5e-5;
}

}  // namespace fusechain::cli
