// Conversions to and from the 16-bit floats, rounding to nearest even.
#include <bit>
#include <cmath>

#include "emulator/twins/instructions.hpp"

namespace emu {

unsigned to_bf16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const auto bits = std::bit_cast<unsigned>(value);
  return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

unsigned to_f16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const unsigned sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520) return sign | 0x7C00;
  if (magnitude < 0x1p-14F) return sign | static_cast<unsigned>(std::rint(magnitude * 0x1p24F));
  const auto bits = std::bit_cast<unsigned>(magnitude * 0x1p-112F);
  return sign | (bits + 0xFFF + (bits >> 13 & 1)) >> 13;
}

float from_f16(unsigned bits) {
  const unsigned exponent = bits >> 10 & 0x1F;
  const unsigned fraction = bits & 0x3FF;
  const unsigned wide_exponent = exponent == 0x1F ? 0xFF : exponent + 112;
  const float magnitude = exponent == 0 ? static_cast<float>(fraction) * 0x1p-24F
                                        : std::bit_cast<float>(wide_exponent << 23 | fraction << 13);
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace emu
