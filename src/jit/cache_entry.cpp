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

std::string encode_fields(std::string_view format, std::string_view key, const std::vector<std::string>& fields) {
  std::string payload;
  append_field(payload, key);
  for (const std::string& field : fields) append_field(payload, field);
  return fmt::format("{}{}\n{}", format, sha256(payload), payload);
}

std::optional<std::vector<std::string>> decode_fields(std::string_view format, std::string_view key,
                                                      std::string_view bytes) {
  const std::size_t header_size = format.size() + kDigestLength + 1;
  if (bytes.size() < header_size) return std::nullopt;
  std::string_view payload = bytes.substr(header_size);
  if (!bytes.starts_with(fmt::format("{}{}\n", format, sha256(payload)))) return std::nullopt;
  if (take_field(payload) != key) return std::nullopt;

  std::vector<std::string> fields;
  while (const std::optional<std::string_view> field = take_field(payload)) fields.emplace_back(*field);
  return fields;
}

std::string encode_entry(std::string_view key, const CompiledKernel& kernel) {
  std::vector<std::string> fields(kFields.size());
  for (std::size_t i = 0; i < kFields.size(); ++i) fields[i] = kernel.*kFields[i];
  return encode_fields(kEntryFormat, key, fields);
}

std::optional<CompiledKernel> decode_entry(std::string_view key, std::string_view bytes) {
  std::optional<std::vector<std::string>> fields = decode_fields(kEntryFormat, key, bytes);
  if (!fields || fields->size() != kFields.size()) return std::nullopt;
  CompiledKernel kernel;
  for (std::size_t i = 0; i < kFields.size(); ++i) kernel.*kFields[i] = std::move((*fields)[i]);
  return kernel;
}

}  // namespace fusechain::jit
