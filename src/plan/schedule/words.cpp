#include "plan/schedule/words.hpp"

#include <sstream>
#include <string_view>

#include <fmt/core.h>

#include <fusechain/error.hpp>

namespace fusechain::plan {
namespace {

constexpr std::string_view kWords =
    "pointwise thread warp block cluster grid split hopper patch portable direct swapped repacked im2col split-k "
    "streamed recomputed deferred applied-later pipelined sliding threads= width= vector= chunk= parts= teams= steps= "
    "registers= shared= tile= cluster= box= channels=";

bool has_word(std::string_view text, std::string_view word) {
  return fmt::format(" {} ", text).find(fmt::format(" {} ", word)) != std::string::npos;
}

}  // namespace

void check_schedule_words(const std::string& wanted) {
  std::istringstream words(wanted);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    if (has_word(kWords, equals == std::string::npos ? word : word.substr(0, equals + 1))) continue;
    throw InputError(fmt::format("schedule: unknown word '{}'; expected some of: {}", word, kWords));
  }
}

int distance(const std::string& name, const std::string& wanted) {
  if (wanted.empty() || name == wanted) return 0;
  std::istringstream words(wanted);
  for (std::string word; words >> word;) {
    if (!has_word(name, word)) return 2;
  }
  return 1;
}

}  // namespace fusechain::plan
