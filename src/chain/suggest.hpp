#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace fusechain::chain {

/// `name` in lower case and without underscores.
std::string fold_name(std::string_view name);
/// "; did you mean 'x'?" with the candidate nearest to `name`, or nothing if none is near.
std::string suggest(std::string_view name, const std::vector<std::string_view>& candidates);
/// `suggest`, falling back on "; expected one of a, b".
std::string suggest_or_list(std::string_view name, const std::vector<std::string_view>& candidates);

}  // namespace fusechain::chain
