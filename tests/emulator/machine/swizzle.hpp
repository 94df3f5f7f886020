#pragma once

namespace emu {

/// The width of a swizzled line.
inline constexpr unsigned kLineBytes = 128;

/// Where the 128-byte swizzle puts the byte that would be at shared `address`.
constexpr unsigned swizzle(unsigned address) { return address ^ (address >> 7 & 7) << 4; }

}  // namespace emu
