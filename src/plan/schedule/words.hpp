// The words that name a candidate, and that the `schedule` option asks for. They are text only for users.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fusechain::plan {

// clang-format off
enum class Key : std::uint8_t {
  pointwise, thread, warp, block, cluster, grid, split, hopper, patch, planar, portable, direct, swapped, repacked,
  im2col, as_written, split_k, streamed, recomputed, channels_last, prologue, siblings, deferred, applied_later,
  pipelined, sliding,
  threads, width, vector, chunk, parts, teams, steps, registers, shared, tile, warps, depth, cluster_shape,  // KEY=AxB
  slices, crews, box, channels,
};
// clang-format on

struct Word {
  Word(Key key, std::vector<std::int64_t> numbers = {}) : key(key), numbers(std::move(numbers)) {}
  friend bool operator==(const Word&, const Word&) = default;

  Key key;
  std::vector<std::int64_t> numbers;
};
using Words = std::vector<Word>;

bool has(const Words& words, const Word& word);

/// What the `schedule` option asks for.
struct Wishes {
  Words forms;               ///< of regions: `as_written` to `applied_later`
  std::vector<Words> names;  ///< of each kernel's schedule; any one will do
};
/// Throws InputError for a word that nothing could have.
Wishes parse_words(const std::string& text);
std::string_view to_string(Key key);
std::string to_string(const Words& words);

/// How well a name answers the nearest of those that are wanted, best first.
enum class Match : std::uint8_t { exact, all_words, none };
Match match(const Words& name, const std::vector<Words>& wanted);

}  // namespace fusechain::plan
