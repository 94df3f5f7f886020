// The words that candidates are named with, and that the `schedule` option picks them by.
#pragma once

#include <string>

namespace fusechain::plan {

/// Throws InputError for a word that no candidate could have.
void check_schedule_words(const std::string& wanted);

/// 0 for the very name that is wanted, 1 for a name that has all its words, and 2 for any other.
int distance(const std::string& name, const std::string& wanted);

}  // namespace fusechain::plan
