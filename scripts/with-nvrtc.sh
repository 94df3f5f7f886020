#!/usr/bin/env bash
# Runs a command with another release of NVRTC 12, from NVIDIA's wheel.
#
# Usage: scripts/with-nvrtc.sh VERSION COMMAND...    where VERSION is such as 12.4
# The wheel is kept in .deps/wheels/, which can be copied to a machine without a network.
set -euo pipefail
if (($# < 2)) || [[ ! $1 =~ ^12\.[0-9]+$ ]]; then sed -n 's/^# //; 4p' "$0" >&2 && exit 2; fi
wheels=$(cd "$(dirname "$0")/.." && pwd)/.deps/wheels

find_wheel() { compgen -G "$wheels/nvidia_cuda_nvrtc_cu12-$1.*.whl" | tail -n 1; }
find_wheel "$1" >/dev/null || python3 -m pip download --quiet --no-deps --dest "$wheels" "nvidia-cuda-nvrtc-cu12==$1.*"

unpacked=$(mktemp -d)
trap 'rm -rf "$unpacked"' EXIT
python3 -m zipfile --extract "$(find_wheel "$1")" "$unpacked"
# Once this is set, fusechain tries no other NVRTC.
FUSECHAIN_NVRTC=$unpacked/nvidia/cuda_nvrtc/lib "${@:2}"
