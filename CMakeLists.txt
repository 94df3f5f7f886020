cmake_minimum_required(VERSION 3.22)
project(fusechain VERSION 0.1.0 LANGUAGES CXX)

find_package(fmt 9 REQUIRED)

file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS src/*.cpp)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/")
add_library(fusechain ${library_sources})
target_compile_features(fusechain PUBLIC cxx_std_20)
target_include_directories(fusechain PUBLIC include PRIVATE src)
target_link_libraries(fusechain PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
