#!/usr/bin/env bash
# Installs what is missing, builds the command line, and takes one chain from text to result.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/setup.sh

set_up
configure -DFUSECHAIN_BUILD_CLI=ON "$@"
cmake --build "$BUILD_DIR" --parallel "$JOBS" --target fusechain_cli

chain='x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)'
large=(--in x=f32:1024x8192 --in w=f32:8192x8192 --in b=f32:8192 --in y=f32:1024x8192 --matmul tf32)
small=(--in x=f32:4x64 --in w=f32:32x64 --in b=f32:32 --in y=f32:4x32)

show() {
  echo "\$ fusechain $1 '$2' ${*:3}"
  "$BUILD_DIR/fusechain" "$@"
}

# A cache of the demo's own, emptied so that the first compile really is cold.
FUSECHAIN_CACHE_DIR+=/demo
"$BUILD_DIR/fusechain" cache clear >/dev/null

heading "The plan"
show explain "$chain" "${large[@]}"
heading "A cold compile"
show compile "$chain" "${large[@]}"
heading "The same in a new process: a cache hit"
show compile "$chain" "${large[@]}"

if [[ $("$BUILD_DIR/fusechain" info --json) != *'"devices": []'* ]]; then
  heading "A launch, checked against float64"
  show run "$chain" "${large[@]}" --check
  heading "Its speed"
  show bench "$chain" "${large[@]}"
else
  heading "There is no GPU here, so nothing is launched or timed. A small instance, evaluated on the CPU"
  show run "$chain" "${small[@]}" --reference
fi
