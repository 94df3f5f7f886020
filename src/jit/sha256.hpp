#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace fusechain::jit {

/// The SHA-256 digest of `message`, as 64 lower-case hexadecimal digits.
std::string sha256(std::string_view message);

inline constexpr std::size_t kDigestLength = 64;

}  // namespace fusechain::jit
