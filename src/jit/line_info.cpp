#include "jit/line_info.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <vector>

#include <fmt/core.h>

#include "jit/compile.hpp"
#include "jit/files.hpp"
#include "jit/sha256.hpp"

namespace fusechain::jit {
namespace {

/// Kernels of one name differ in their shapes.
std::string file_name_of(const codegen::Source& source) {
  return fmt::format("{}-{:.16}.cu", source.entry, sha256(source.text));
}

/// `text`, claiming to be that file. Without this, NVRTC names one in the working directory.
std::string as_file(const std::string& folder, std::string_view name, std::string_view text) {
  return fmt::format("#line 1 \"{}/{}\"\n{}", folder, name, text);
}

}  // namespace

std::string source_folder_in(const std::string& cache_folder, std::string_view headers_digest) {
  // NVRTC escapes the others in PTX, and ptxas 13.0 keeps the escapes or fails on them.
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (cache_folder.empty() || !std::ranges::all_of(cache_folder, is_plain)) return {};
  return fmt::format("{}/sources/{:.16}", cache_folder, headers_digest);
}

void write_sources(const std::string& folder, std::span<const codegen::Source> sources,
                   std::span<const codegen::Header> headers) {
  const auto write = [&](std::string_view name, std::string_view text) {
    const std::string path = fmt::format("{}/{}", folder, name);
    if (read_file(path) != text) publish_file(path, text);
  };
  for (const codegen::Header& header : headers) write(header.path, header.text);
  for (const codegen::Source& source : sources) write(file_name_of(source), source.text);
}

CompiledKernel compile_with_line_info(const Nvrtc& nvrtc, const codegen::Source& source,
                                      std::span<const codegen::Header> headers, int arch, const std::string& folder) {
  std::deque<std::string> texts;
  std::vector<codegen::Header> placed;
  for (const codegen::Header& header : headers)
    placed.push_back({header.path, texts.emplace_back(as_file(folder, header.path, header.text))});
  CompiledKernel kernel = compile(nvrtc, {source.entry, as_file(folder, file_name_of(source), source.text)}, placed,
                                  arch, std::array{std::string(kLineInfoOption)});
  kernel.source = source.text;
  return kernel;
}

}  // namespace fusechain::jit
