#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests. Arguments are passed on to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

set_up
configure -DFUSECHAIN_BUILD_TESTS=ON "$@"
cmake --build "$BUILD_DIR" --parallel "$JOBS"

heading "Testing"
ctest --test-dir "$BUILD_DIR" --parallel "$JOBS" --output-on-failure --no-tests=error
