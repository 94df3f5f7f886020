// The bytes of an entry of the cache: a format line, a checksum of the rest, then the key and the fields.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "jit/compiled_kernel.hpp"

namespace fusechain::jit {

/// Part of every key, so that releases with different formats can share a folder.
inline constexpr std::string_view kEntryFormat = "fusechain kernel 1\n";

/// Appends `field` after its length, so that no two lists of fields give the same bytes.
void append_field(std::string& bytes, std::string_view field);

std::string encode_fields(std::string_view format, std::string_view key, const std::vector<std::string>& fields);
/// Nothing unless `bytes` are exactly what `encode_fields` gave for this format and key.
std::optional<std::vector<std::string>> decode_fields(std::string_view format, std::string_view key,
                                                      std::string_view bytes);

/// The same two for a kernel.
std::string encode_entry(std::string_view key, const CompiledKernel& kernel);
std::optional<CompiledKernel> decode_entry(std::string_view key, std::string_view bytes);

}  // namespace fusechain::jit
