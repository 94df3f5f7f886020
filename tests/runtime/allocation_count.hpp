#pragma once

#include <cstddef>

namespace fusechain::test {

/// How often the calling thread has called `operator new`.
std::size_t allocation_count();

}  // namespace fusechain::test
