# Each dependency is used where it is installed, and otherwise fetched at a pinned release.
include(FetchContent)

# fusechain_require(<package> <target> <minimum version> <GitHub repository> <release tag>)
macro(fusechain_require package target minimum repository tag)
  if(NOT TARGET ${target})
    find_package(${package} ${minimum} CONFIG QUIET)
  endif()
  if(NOT TARGET ${target})
    message(STATUS "${package} is not installed: fetching ${repository} ${tag}")
    FetchContent_Declare(${package} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag} GIT_SHALLOW ON)
    FetchContent_MakeAvailable(${package})
  endif()
endmacro()

find_package(Threads REQUIRED)
set(FMT_INSTALL ${FUSECHAIN_INSTALL} CACHE BOOL "Install a fetched fmt, which an installed fusechain needs")
fusechain_require(fmt fmt::fmt 9 fmtlib/fmt 11.0.2)

# NVRTC is opened at run time, so building does not need it. One found now is one more place to look then.
find_program(FUSECHAIN_NVCC nvcc)
cmake_path(GET FUSECHAIN_NVCC PARENT_PATH nvcc_folder)
find_path(FUSECHAIN_NVRTC_DIR NAMES libnvrtc.so.13 libnvrtc.so.12 DOC "A folder with NVRTC"
          HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH ${nvcc_folder}/.. PATH_SUFFIXES lib64 lib)
mark_as_advanced(FUSECHAIN_NVCC)

if(FUSECHAIN_BUILD_CLI)
  fusechain_require(CLI11 CLI11::CLI11 2.1 CLIUtils/CLI11 v2.4.2)
endif()

if(FUSECHAIN_BUILD_CLI OR FUSECHAIN_BUILD_TESTS OR FUSECHAIN_BUILD_BENCH)
  fusechain_require(nlohmann_json nlohmann_json::nlohmann_json 3.10 nlohmann/json v3.11.3)
endif()

if(FUSECHAIN_BUILD_TESTS)
  # Versions 2 and 3 both work, but a request for one refuses the other.
  find_package(Catch2 3 CONFIG QUIET)
  fusechain_require(Catch2 Catch2::Catch2 2.13 catchorg/Catch2 v2.13.10)
endif()
