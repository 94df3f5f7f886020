#include "cli/element.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace fusechain::cli {
namespace {

/// An IEEE format of 16 bits. Converting straight from float64 avoids rounding twice.
class ShortFloat {
 public:
  explicit ShortFloat(DType dtype) : fraction_bits_(dtype == f16 ? 10 : 7), min_exponent_(dtype == f16 ? -14 : -126) {}

  [[nodiscard]] std::uint16_t bits(double value) const {
    const int sign = std::signbit(value) ? kSign : 0;
    if (std::isnan(value)) return sign | infinity() | 1 << (fraction_bits_ - 1);
    if (std::isinf(value)) return sign | infinity();
    const int exponent = std::max(std::ilogb(value), min_exponent_);
    const auto significand = static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), fraction_bits_ - exponent)));
    // The significand's leading one, which a subnormal lacks, carries into the exponent field.
    return sign | std::min(((exponent - min_exponent_) << fraction_bits_) + significand, infinity());
  }

  [[nodiscard]] double value(std::uint16_t bits) const {
    const double sign = (bits & kSign) != 0 ? -1 : 1;
    const int magnitude = bits & ~kSign;
    if (magnitude > infinity()) return std::numeric_limits<double>::quiet_NaN();
    if (magnitude == infinity()) return sign * std::numeric_limits<double>::infinity();
    const int binades = std::max((magnitude >> fraction_bits_) - 1, 0);
    return sign * std::ldexp(magnitude - (binades << fraction_bits_), min_exponent_ + binades - fraction_bits_);
  }

 private:
  static constexpr int kSign = 0x8000;

  [[nodiscard]] int infinity() const { return kSign - (1 << fraction_bits_); }

  int fraction_bits_;
  int min_exponent_;
};

template <class T>
T load(const std::byte* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

template <class T>
void store(T value, std::byte* bytes) {
  std::memcpy(bytes, &value, sizeof value);
}

}  // namespace

double decode(DType dtype, const std::byte* bytes) {
  if (dtype == f32) return load<float>(bytes);
  if (dtype == boolean) return *bytes == std::byte{0} ? 0 : 1;
  return ShortFloat(dtype).value(load<std::uint16_t>(bytes));
}

void encode(DType dtype, double value, std::byte* bytes) {
  if (dtype == f32) {
    store(static_cast<float>(value), bytes);
  } else if (dtype == boolean) {
    store(value != 0, bytes);
  } else {
    store(ShortFloat(dtype).bits(value), bytes);
  }
}

double round_to(DType dtype, double value) {
  std::array<std::byte, sizeof(float)> bytes{};
  encode(dtype, value, bytes.data());
  return decode(dtype, bytes.data());
}

}  // namespace fusechain::cli
