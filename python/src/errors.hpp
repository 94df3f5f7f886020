#pragma once

#include <string_view>

namespace fusechain::python {

/// Keeps a warning of the library's for this thread's next `issue_warnings`. Needs no GIL.
void defer_warning(std::string_view text);
/// Hands the deferred warnings to Python, whose filters may turn one into an exception.
void issue_warnings();

}  // namespace fusechain::python
