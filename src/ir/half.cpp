#include "ir/half.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace fusechain::ir {
namespace {

/// Rounds to a 16-bit IEEE format. Going through float would round twice.
std::uint16_t to_bits(double value, int fraction_bits) {
  const int bias = (1 << (14 - fraction_bits)) - 1;
  const int infinity = (2 * bias + 1) << fraction_bits;
  const int sign = std::signbit(value) ? 0x8000 : 0;
  const double magnitude = std::abs(value);
  if (std::isnan(value)) return static_cast<std::uint16_t>(sign | infinity | 1 << (fraction_bits - 1));
  if (magnitude >= std::ldexp(1.0, bias + 1)) return static_cast<std::uint16_t>(sign | infinity);

  const int exponent = magnitude == 0 ? 1 - bias : std::max(std::ilogb(magnitude), 1 - bias);
  const double scaled = std::ldexp(magnitude, fraction_bits - exponent);
  int significand = static_cast<int>(scaled);
  const double rest = scaled - significand;
  if (rest > 0.5 || (rest == 0.5 && significand % 2 == 1)) ++significand;
  // The leading bit, and a carry out of it, add to the exponent field.
  return static_cast<std::uint16_t>(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

template <class T>
T load(const void* data, std::int64_t offset) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + offset * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <class T>
void store(void* data, std::int64_t offset, T value) {
  std::memcpy(static_cast<char*>(data) + offset * std::int64_t{sizeof(T)}, &value, sizeof(T));
}

}  // namespace

std::uint16_t to_f16_bits(double value) { return to_bits(value, 10); }
std::uint16_t to_bf16_bits(double value) { return to_bits(value, 7); }

double round_to(DType dtype, double value) {
  std::uint32_t element = 0;
  store_element(dtype, &element, 0, value);
  return load_element(dtype, &element, 0);
}

double load_element(DType dtype, const void* data, std::int64_t offset) {
  double value = 0;
  load_elements(dtype, data, offset, 1, 1, &value);
  return value;
}

void load_elements(DType dtype, const void* data, std::int64_t offset, std::int64_t step, std::int64_t count,
                   double* out) {
  const auto fill = [&](const auto& element) {
    for (std::int64_t i = 0; i < count; ++i) out[i] = element(offset + i * step);
  };
  switch (dtype) {
    case f32: return fill([&](std::int64_t at) { return load<float>(data, at); });
    case f16: return fill([&](std::int64_t at) { return from_f16_bits(load<std::uint16_t>(data, at)); });
    case bf16: return fill([&](std::int64_t at) { return from_bf16_bits(load<std::uint16_t>(data, at)); });
    case boolean: return fill([&](std::int64_t at) { return load<std::uint8_t>(data, at) != 0 ? 1 : 0; });
  }
}

void store_element(DType dtype, void* data, std::int64_t offset, double value) {
  switch (dtype) {
    case f32: return store(data, offset, static_cast<float>(value));
    case f16: return store(data, offset, to_f16_bits(value));
    case bf16: return store(data, offset, to_bf16_bits(value));
    case boolean: return store(data, offset, static_cast<std::uint8_t>(value != 0));
  }
}

}  // namespace fusechain::ir
