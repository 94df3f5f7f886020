# An outside project. It fetches fusechain if it is given a URL, and otherwise finds an installed one.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

add_executable(app main.cpp)

if(FUSECHAIN_URL)
  include(FetchContent)
  FetchContent_Declare(fusechain GIT_REPOSITORY ${FUSECHAIN_URL} GIT_TAG main)
  FetchContent_MakeAvailable(fusechain)
  target_link_libraries(app PRIVATE fusechain::fusechain)
else()
  find_package(fusechain 0.1 REQUIRED)
  target_link_libraries(app PRIVATE fusechain::fusechain)
endif()

# Projects with strict warnings must be able to include the headers.
target_compile_options(app PRIVATE -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror)
