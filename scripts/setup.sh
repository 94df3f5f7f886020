# shellcheck shell=bash
# The set-up and build that demo.sh, test.sh and .ci/run share. They source this from the root of the checkout.
#
#   BUILD_DIR  where to build (default: build)
#   JOBS       how many jobs to run at once (default: one per core)
#   PYTHON     the interpreter, with PyTorch, for the Python package's tests (default: found or installed)

BUILD_DIR=${BUILD_DIR:-build}
JOBS=${JOBS:-$(nproc)}
export FUSECHAIN_CACHE_DIR=${FUSECHAIN_CACHE_DIR:-$PWD/cache}
cmake_options=()

heading() { printf '\n== %s\n' "$*"; }

has_command() { command -v "$1" >/dev/null; }

has_header() { "${CXX:-c++}" -E -x c++ - <<<"#if !__has_include(<$1>)"$'\n#error\n#endif' &>/dev/null; }

# Whether what a Debian package provides is here, however it was installed.
is_present() {
  case $1 in
    g++) has_command "${CXX:-c++}" ;;
    ninja-build) has_command ninja || has_command make ;;
    ca-certificates) [[ -e /etc/ssl/certs/ca-certificates.crt ]] ;;
    python3-pip) python3 -m pip --version &>/dev/null ;;
    libfmt-dev) has_header fmt/core.h ;;
    libcli11-dev) has_header CLI/CLI.hpp ;;
    libzip-dev) has_header zip.h ;;
    nlohmann-json3-dev) has_header nlohmann/json.hpp ;;
    catch2) has_header catch2/catch.hpp || has_header catch2/catch_all.hpp ;;
    *) has_command "$1" ;;
  esac
}

# Installs those of the named Debian packages that are missing.
install_packages() {
  local package missing=() as_root=()
  for package; do is_present "$package" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0

  heading "Installing with apt-get: ${missing[*]}"
  ((EUID == 0)) || as_root=(sudo)
  if ! has_command apt-get || ! has_command "${as_root[0]:-env}"; then
    echo "That needs apt-get, and root or sudo. Install those packages or their equivalents, then run this again." >&2
    return 1
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}"
}

has_nvrtc() {
  [[ -z ${FUSECHAIN_NVRTC:-} ]] || return 0
  local folder library_path nvcc
  nvcc=$(command -v nvcc || true)
  IFS=: read -ra library_path <<<"${LD_LIBRARY_PATH:-}"
  for folder in {"${CUDA_HOME:-}","${CUDA_PATH:-}","${nvcc%/bin/nvcc}",/usr/local/cuda}/lib{64,} "${library_path[@]}"; do
    compgen -G "$folder/libnvrtc.so.1[23]" >/dev/null && return
  done
  [[ $(PATH=$PATH:/sbin ldconfig -p) == *libnvrtc.so.1[23]* ]]
}

# Where there is no CUDA toolkit, takes NVRTC from NVIDIA's wheel.
install_nvrtc() {
  has_nvrtc && return
  local wheel=nvidia-cuda-nvrtc==13.0.88 folder=$PWD/.deps/nvidia/cu13/lib
  if [[ $(nvidia-smi 2>/dev/null) == *"CUDA Version: 12."* ]]; then
    wheel=nvidia-cuda-nvrtc-cu12==12.9.86 folder=$PWD/.deps/nvidia/cuda_nvrtc/lib
  fi
  if [[ ! -d $folder ]]; then
    install_packages python3-pip
    heading "No CUDA toolkit found: installing $wheel from PyPI into .deps/"
    python3 -m pip install --quiet --no-deps --upgrade --target .deps "$wheel"
  fi
  cmake_options+=("-DFUSECHAIN_NVRTC_DIR=$folder")
}

has_module() { "$1" -c "import importlib.util, sys; sys.exit(not importlib.util.find_spec('$2'))" 2>/dev/null; }

can_test_with() {
  has_module "$1" torch && [[ -f $("$1" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h ]]
}

# Sets PYTHON to an interpreter that has PyTorch. Where there is none, takes the CPU build from conda-forge, since
# PyPI's needs gigabytes of CUDA libraries. Fails if that is impossible too.
find_python() {
  local candidate conda prefix=$PWD/.deps/python
  [[ -z ${PYTHON:-} ]] || return 0
  for candidate in python3 python "$prefix/bin/python"; do
    if can_test_with "$candidate"; then PYTHON=$(command -v "$candidate") && return; fi
  done
  conda=$(command -v micromamba || command -v mamba || command -v conda) || return
  heading "No PyTorch found: installing its CPU build from conda-forge into .deps/"
  "$conda" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge \
    python=3.12 pip numpy 'pytorch-cpu>=2.10' >/dev/null && PYTHON=$prefix/bin/python
}

# Installs from PyPI those of the named packages that $PYTHON lacks, without touching its environment.
install_python_packages() {
  local package missing=() folder=$PWD/.deps/site-packages
  [[ :${PYTHONPATH:-}: == *:$folder:* ]] || export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
  for package; do has_module "$PYTHON" "${package%%[<=>]*}" || missing+=("$package"); done
  ((${#missing[@]} > 0)) || return 0
  heading "Installing from PyPI into .deps/: ${missing[*]}"
  PIP_ROOT_USER_ACTION=ignore "$PYTHON" -m pip install --quiet --upgrade --target "$folder" "${missing[@]}"
}

# Git is for CMake, to fetch a library whose package is too old.
set_up() {
  install_packages g++ cmake ninja-build git ca-certificates libfmt-dev libcli11-dev libzip-dev nlohmann-json3-dev catch2
  install_nvrtc
  [[ ! -O cache ]] || chmod go-w cache  # a checkout follows the umask, and a cache that others can write draws a warning
}

# Passes its arguments on to CMake.
configure() {
  if [[ ! -f $BUILD_DIR/CMakeCache.txt ]] && has_command ninja; then cmake_options+=(-G Ninja); fi
  heading "Building in $BUILD_DIR/"
  cmake -S . -B "$BUILD_DIR" "${cmake_options[@]}" --log-level=NOTICE "$@"
}
