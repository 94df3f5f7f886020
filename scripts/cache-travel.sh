#!/usr/bin/env bash
# Shows that a cache filled on a machine without a GPU serves an H100 on which compiling is forbidden.
#
# Usage: scripts/cache-travel.sh fill FOLDER [FUSECHAIN]    on any machine; then copy the folder
#        scripts/cache-travel.sh run FOLDER [FUSECHAIN]     on an H100 SXM with the same NVRTC
# FUSECHAIN is the command line (default: build/fusechain).
set -euo pipefail
fusechain=${3:-$(dirname "$0")/../build/fusechain}

case $#:${1:-} in
  [23]:fill) command=(compile --arch sm_90 --fallbacks) ;;
  [23]:run) command=(run --never-compile --check) ;;
  *) sed -n 's/^# //; 4,6p' "$0" >&2 && exit 2 ;;
esac
folder=$2

check() {
  echo "== $*"
  "$fusechain" "${command[@]}" --cache-dir "$folder" "$@"
}

check 'x -> silu -> mul(y)' --in x=bf16:512x4096 --in y=bf16:512x4096
check 'x -> instance_norm' --in x=f32:4x64x512x512
check 'x -> batch_norm(training=true)' --in x=bf16:64x64x128x128
for dtype in f32 bf16; do
  check 'x -> linear(w, b) -> instance_norm -> add(y) -> mul(y)' \
    --in x=$dtype:1024x8192 --in w=$dtype:8192x8192 --in b=$dtype:8192 --in y=$dtype:1024x8192
done
check 'x -> conv2d(w, padding=1) -> instance_norm' --in x=bf16:8x64x56x56:channels_last --in w=bf16:64x64x3x3
