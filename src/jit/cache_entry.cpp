#include "jit/cache_entry.hpp"

#include <array>
#include <charconv>

#include <fmt/core.h>

#include "jit/sha256.hpp"

namespace fusechain::jit {
namespace {

constexpr std::array kFields = {&CompiledKernel::entry, &CompiledKernel::compiler, &CompiledKernel::source,
                                &CompiledKernel::log,   &CompiledKernel::ptx,      &CompiledKernel::cubin};

/// Removes from the front of `bytes` what `append_field` added.
std::optional<std::string_view> take_field(std::string_view& bytes) {
  const std::size_t line_end = bytes.find('\n');
  if (line_end == std::string_view::npos) return std::nullopt;
  std::size_t size = 0;
  if (std::from_chars(bytes.data(), bytes.data() + line_end, size).ec != std::errc{}) return std::nullopt;
  bytes.remove_prefix(line_end + 1);
  if (size >= bytes.size()) return std::nullopt;
  const std::string_view field = bytes.substr(0, size);
  bytes.remove_prefix(size + 1);
  return field;
}

}  // namespace

void append_field(std::string& bytes, std::string_view field) { bytes += fmt::format("{}\n{}\n", field.size(), field); }

std::string encode_entry(std::string_view key, const CompiledKernel& kernel) {
  std::string payload;
  append_field(payload, key);
  for (const auto field : kFields) append_field(payload, kernel.*field);
  return fmt::format("{}{}\n{}", kEntryFormat, sha256(payload), payload);
}

std::optional<CompiledKernel> decode_entry(std::string_view key, std::string_view bytes) {
  const std::size_t header_size = kEntryFormat.size() + kDigestLength + 1;
  if (bytes.size() < header_size) return std::nullopt;
  std::string_view payload = bytes.substr(header_size);
  if (!bytes.starts_with(fmt::format("{}{}\n", kEntryFormat, sha256(payload)))) return std::nullopt;
  if (take_field(payload) != key) return std::nullopt;

  CompiledKernel kernel;
  for (const auto field : kFields) {
    const std::optional<std::string_view> value = take_field(payload);
    if (!value) return std::nullopt;
    kernel.*field = *value;
  }
  return kernel;
}

}  // namespace fusechain::jit
