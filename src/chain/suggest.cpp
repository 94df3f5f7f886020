#include "chain/suggest.hpp"

#include <algorithm>

#include <fmt/core.h>

namespace fusechain::chain {
namespace {

/// Longer names get no suggestion, which bounds the quadratic comparison.
constexpr std::size_t kLongestName = 64;

/// Insertions, deletions, replacements and swaps of neighbours.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> table((a.size() + 1) * (b.size() + 1));
  const auto at = [&](std::size_t i, std::size_t j) -> std::size_t& { return table[i * (b.size() + 1) + j]; };
  for (std::size_t i = 0; i <= a.size(); ++i) {
    for (std::size_t j = 0; j <= b.size(); ++j) {
      if (i == 0 || j == 0) {
        at(i, j) = i + j;
        continue;
      }
      at(i, j) = std::min({at(i - 1, j) + 1, at(i, j - 1) + 1, at(i - 1, j - 1) + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        at(i, j) = std::min(at(i, j), at(i - 2, j - 2) + 1);
      }
    }
  }
  return table.back();
}

}  // namespace

std::string fold_name(std::string_view name) {
  std::string folded;
  for (const char c : name) {
    if (c != '_') folded += c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return folded;
}

std::string suggest(std::string_view name, const std::vector<std::string_view>& candidates) {
  if (name.size() > kLongestName) return {};
  const std::string folded = fold_name(name);
  std::size_t nearest = (folded.size() + 1) / 3 + 1;
  std::string suggestion;
  for (const std::string_view candidate : candidates) {
    if (candidate.size() > kLongestName) continue;
    if (const std::size_t distance = edit_distance(folded, fold_name(candidate)); distance < nearest) {
      nearest = distance;
      suggestion = fmt::format("; did you mean '{}'?", candidate);
    }
  }
  return suggestion;
}

std::string suggest_or_list(std::string_view name, const std::vector<std::string_view>& candidates) {
  std::string text = suggest(name, candidates);
  if (!text.empty()) return text;
  for (const std::string_view candidate : candidates) {
    text += fmt::format("{}{}", text.empty() ? "; expected one of " : ", ", candidate);
  }
  return text;
}

}  // namespace fusechain::chain
