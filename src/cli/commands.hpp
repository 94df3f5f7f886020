#pragma once

#include "cli/arguments.hpp"

namespace fusechain::cli {

/// Carries out the command and prints its answer. Throws if it fails.
void execute(const Arguments& arguments);

}  // namespace fusechain::cli
