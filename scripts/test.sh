#!/usr/bin/env bash
# Installs what is missing, builds everything and runs the tests. Arguments are passed on to CMake.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

set_up
if [[ $* == *-DFUSECHAIN_SANITIZE=[a-z]* ]]; then
  heading "Leaving out the Python package: an interpreter cannot load code that is built for a sanitizer"
elif find_python; then
  install_python_packages expecttest nanobind numpy pytest
  cmake_options+=(-DFUSECHAIN_BUILD_PYTHON=ON "-DPython_EXECUTABLE=$PYTHON")
else
  heading "Leaving out the Python package: its tests need a Python with PyTorch (set PYTHON), or micromamba to get one"
fi
configure -DFUSECHAIN_BUILD_TESTS=ON "$@"
cmake --build "$BUILD_DIR" --parallel "$JOBS"

heading "Testing"
ctest --test-dir "$BUILD_DIR" --parallel "$JOBS" --output-on-failure --no-tests=error
