// Sizes in terms of named extents, such as "batch * length + 1".
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "ir/size.hpp"

namespace fusechain::chain {

/// What each name stands for.
using Extents = std::map<std::string, ir::Size, std::less<>>;

/// A sum of products of names and integers.
struct Formula {
  struct Term {
    std::int64_t coefficient = 1;
    std::vector<std::string> names;
  };

  /// Null unless the formula is a name and nothing else.
  [[nodiscard]] const std::string* sole_name() const;
  /// Throws InputError for a name that `extents` lacks, and for an overflow.
  [[nodiscard]] ir::Size value(const Extents& extents) const;

  std::string text;
  std::vector<Term> terms;
};

/// Reads formulas that are separated by commas. Throws InputError.
std::vector<Formula> parse_formulas(std::string_view text);

}  // namespace fusechain::chain
