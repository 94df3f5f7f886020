#include "cli/random_input.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <vector>

#include "ir/elements.hpp"

namespace fusechain::cli {
namespace {

// Values repeat, so that gigabytes fill at the speed of a copy. The period is prime to keep it out of step with rows
// and tiles, where it would hide a wrong index.
constexpr std::int64_t kPeriod = 1'048'573;

double scale(std::string_view name, const TensorSpec& spec, double unit) {
  if (spec.dtype() == boolean) return std::round(unit);
  if (spec.rank() <= 1) return unit + 0.5;
  const std::int64_t fan_in = name.starts_with('w') ? spec.elements() / spec.shape()[0] : 1;
  return (2 * unit - 1) / std::sqrt(fan_in);
}

}  // namespace

Array random_input(std::string_view name, const TensorSpec& spec, std::uint64_t seed, std::int64_t limit) {
  std::vector<std::uint64_t> words{seed, seed >> 32};
  words.insert(words.end(), name.begin(), name.end());
  std::seed_seq sequence(words.begin(), words.end());
  std::mt19937_64 engine(sequence);

  if (is_integer(spec.dtype()))
    limit = std::min(limit - 1, std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(spec.dtype()))) + 1;
  const int size = size_of(spec.dtype());
  std::vector<std::byte> pattern(std::min(spec.elements(), kPeriod) * size);
  for (std::size_t at = 0; at < pattern.size(); at += size) {
    const double unit = static_cast<double>(engine() >> 11) * 0x1p-53;  // the standard's distributions vary by library
    ir::store_element(spec.dtype(), &pattern[at], 0,
                      is_integer(spec.dtype()) ? unit * static_cast<double>(limit) : scale(name, spec, unit));
  }
  return Array(spec, pattern);
}

}  // namespace fusechain::cli
