cmake_minimum_required(VERSION 3.22)
project(fusechain VERSION 0.2.0 DESCRIPTION "Fused CUDA kernels, generated for exact shapes" LANGUAGES CXX)

option(FUSECHAIN_BUILD_CLI "Build the command line" ${PROJECT_IS_TOP_LEVEL})
option(FUSECHAIN_BUILD_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(FUSECHAIN_BUILD_EXAMPLES "Build the examples" ${PROJECT_IS_TOP_LEVEL})
option(FUSECHAIN_BUILD_BENCH "Build the benchmarks" ${PROJECT_IS_TOP_LEVEL})
option(FUSECHAIN_INSTALL "Add the rules for installing and packaging" ${PROJECT_IS_TOP_LEVEL})
option(FUSECHAIN_BUILD_PYTHON "Build the Python package" OFF)
option(FUSECHAIN_BUILD_FUZZERS "Build the libFuzzer targets in tests/fuzz, which need Clang" OFF)
set(FUSECHAIN_SANITIZE "" CACHE STRING "Sanitizers for the host code: address,undefined or thread")
option(FUSECHAIN_WERROR "Treat compiler warnings as errors" OFF)
option(FUSECHAIN_PRECOMPILE_HEADERS "Precompile the standard headers: quicker from scratch, but defeats ccache" OFF)
option(FUSECHAIN_JOIN_FOLDERS "Compile each folder as one file: quicker from scratch, but slower after an edit" OFF)

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "The build type" FORCE)
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)

if(FUSECHAIN_SANITIZE)
  add_compile_options(-fsanitize=${FUSECHAIN_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${FUSECHAIN_SANITIZE})
endif()

include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

file(GLOB_RECURSE templates CONFIGURE_DEPENDS templates/*)
set(embedded_templates ${PROJECT_BINARY_DIR}/generated/templates.cpp)
add_custom_command(
  OUTPUT ${embedded_templates}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/templates "-DFILES=${templates}" -DOUTPUT=${embedded_templates}
          -P ${PROJECT_SOURCE_DIR}/cmake/EmbedTemplates.cmake
  DEPENDS ${templates} cmake/EmbedTemplates.cmake
  COMMENT "Embedding templates/"
  VERBATIM)

# The C header includes DLPack's under a name that cannot hide a user's own copy.
set(dlpack_include ${PROJECT_BINARY_DIR}/generated/dlpack)
configure_file(third_party/dlpack/dlpack.h ${dlpack_include}/fusechain/dlpack.h COPYONLY)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "^src/cli/")
# The project's own programs link this archive, since they use its internals too. Users link fusechain::fusechain.
add_library(fusechain STATIC ${library_sources} ${embedded_templates})
target_compile_definitions(fusechain PRIVATE FUSECHAIN_VERSION="${PROJECT_VERSION}")
target_include_directories(fusechain PRIVATE src)
fusechain_describe_library(fusechain)
fusechain_enable_warnings(fusechain)
fusechain_join_folders(fusechain)
# Callers compile the inline members of public classes themselves, so the shared library must not export them.
set_target_properties(fusechain PROPERTIES VISIBILITY_INLINES_HIDDEN ON)
if(FUSECHAIN_PRECOMPILE_HEADERS)
  target_precompile_headers(fusechain PRIVATE <algorithm> <cmath> <filesystem> <functional> <map> <memory> <mutex>
                            <optional> <span> <string> <variant> <vector> <fmt/format.h>)
endif()
if(FUSECHAIN_NVRTC_DIR)
  set_source_files_properties(src/jit/nvrtc_library.cpp
                              PROPERTIES COMPILE_DEFINITIONS FUSECHAIN_NVRTC_DIR="${FUSECHAIN_NVRTC_DIR}")
endif()
if(FUSECHAIN_NVTX_DIR)
  # Searched last, so that nothing else in that folder is taken from it.
  set_source_files_properties(src/runtime/profiler_range.cpp PROPERTIES COMPILE_DEFINITIONS FUSECHAIN_HAS_NVTX
                              COMPILE_OPTIONS -idirafter${FUSECHAIN_NVTX_DIR})
endif()

if(BUILD_SHARED_LIBS)
  include(cmake/SharedLibrary.cmake)
  set(public_library fusechain_shared)
else()
  set(public_library fusechain)
endif()
add_library(fusechain::fusechain ALIAS ${public_library})

if(FUSECHAIN_BUILD_TESTS)
  enable_testing()
endif()
if(FUSECHAIN_BUILD_CLI)
  add_subdirectory(src/cli)
endif()
if(FUSECHAIN_BUILD_TESTS)
  add_subdirectory(tests)
endif()
if(FUSECHAIN_BUILD_FUZZERS)
  add_subdirectory(tests/fuzz)
endif()
if(FUSECHAIN_BUILD_EXAMPLES)
  add_subdirectory(examples)
endif()
if(FUSECHAIN_BUILD_BENCH)
  add_subdirectory(bench)
endif()
if(FUSECHAIN_BUILD_PYTHON)
  add_subdirectory(python)
endif()
if(FUSECHAIN_INSTALL)
  include(cmake/Install.cmake)
endif()
