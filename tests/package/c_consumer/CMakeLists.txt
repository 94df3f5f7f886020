# An outside project that knows only C. check.sh adds its source, from examples/.
cmake_minimum_required(VERSION 3.22)
project(c_consumer LANGUAGES C)

find_package(fusechain 0.2 REQUIRED)
add_executable(app from_c.c)
target_link_libraries(app PRIVATE fusechain::fusechain ${CMAKE_DL_LIBS})
target_compile_options(app PRIVATE -std=c99 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Wstrict-prototypes -Werror)
