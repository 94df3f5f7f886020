#include "plan/schedule/words.hpp"

#include <algorithm>
#include <array>
#include <iterator>
#include <sstream>

#include <fmt/format.h>

#include <fusechain/error.hpp>

namespace fusechain::plan {
namespace {

// clang-format off
constexpr auto kSpellings = std::to_array<std::string_view>({
    "pointwise", "thread", "warp", "block", "cluster", "grid", "split", "hopper", "patch", "portable", "direct",
    "swapped", "repacked", "im2col", "split-k", "streamed", "recomputed", "deferred", "applied-later", "pipelined",
    "sliding", "threads=", "width=", "vector=", "chunk=", "parts=", "teams=", "steps=", "registers=", "shared=", "tile=",
    "cluster=", "box=", "channels="});
// clang-format on
static_assert(kSpellings.size() == static_cast<std::size_t>(Key::channels) + 1);

}  // namespace

bool has(const Words& words, const Word& word) { return std::ranges::count(words, word) > 0; }

Wishes parse_words(const std::string& text) {
  Wishes wishes;
  std::istringstream stream(text);
  for (std::string word; stream >> word;) {
    const std::size_t length = std::min(word.find('='), word.size() - 1) + 1;
    const auto* spelling = std::ranges::find(kSpellings, word.substr(0, length));
    if (spelling == kSpellings.end()) {
      throw InputError(
          fmt::format("schedule: unknown word '{}'; expected some of: {}", word, fmt::join(kSpellings, " ")));
    }
    const auto key = static_cast<Key>(spelling - kSpellings.begin());
    const bool is_form = key >= Key::split_k && key <= Key::applied_later;
    Word& parsed = (is_form ? wishes.forms : wishes.name).emplace_back(key);
    std::istringstream numbers(word.substr(length));
    for (std::int64_t number = 0; numbers >> number; numbers.ignore()) parsed.numbers.push_back(number);
  }
  return wishes;
}

std::string_view to_string(Key key) { return kSpellings.at(static_cast<std::size_t>(key)); }

std::string to_string(const Words& words) {
  std::string text;
  for (const Word& word : words) {
    fmt::format_to(std::back_inserter(text), "{}{}{}", text.empty() ? "" : " ", to_string(word.key),
                   fmt::join(word.numbers, "x"));
  }
  return text;
}

Match match(const Words& name, const Words& wanted) {
  if (wanted.empty() || name == wanted) return Match::exact;
  const auto is_in_name = [&](const Word& word) { return has(name, word); };
  return std::ranges::all_of(wanted, is_in_name) ? Match::all_words : Match::none;
}

}  // namespace fusechain::plan
