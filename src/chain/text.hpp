// Chain text. docs/operators.md has the grammar.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "chain/description.hpp"

namespace fusechain::chain {

inline constexpr std::size_t kMaxTextBytes = std::size_t{4} << 20;
/// How deep pipes may lie in the arguments of others. It bounds the parser's recursion.
inline constexpr int kMaxNesting = 64;

/// The inputs named in `scalars` become launch scalars. Errors are InputError, with line and column.
Description parse(std::string_view text, const std::vector<std::string>& scalars = {});
/// Text that `parse` reads back with the same inputs, calls and outputs, each in the same order.
std::string print(const Description& description);

}  // namespace fusechain::chain
