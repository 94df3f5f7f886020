# The machine runs kernels that are compiled at test time, and lends them its symbols. Only they are instrumented.
file(GLOB machine_sources CONFIGURE_DEPENDS machine/*.cpp)
add_executable(emulator_machine ${machine_sources})
target_include_directories(emulator_machine PRIVATE ..)
target_compile_options(emulator_machine PRIVATE -O2 -fno-sanitize=all)
# As one option, since CMake would drop a repeat of what FUSECHAIN_SANITIZE has added.
target_link_options(emulator_machine PRIVATE "SHELL:-fno-sanitize=all -fsanitize=address,undefined")
target_link_libraries(emulator_machine PRIVATE ${CMAKE_DL_LIBS})
set_target_properties(emulator_machine PROPERTIES ENABLE_EXPORTS ON)
fusechain_enable_warnings(emulator_machine)
fusechain_join_folders(emulator_machine)

add_library(emulator STATIC compiler.cpp process.cpp runner.cpp)
target_link_libraries(emulator PUBLIC fusechain_test_support Threads::Threads)
target_compile_definitions(
  emulator PRIVATE EMULATOR_COMPILER="${CMAKE_CXX_COMPILER}" EMULATOR_MACHINE="$<TARGET_FILE:emulator_machine>"
                   EMULATOR_CACHE="${CMAKE_CURRENT_BINARY_DIR}/kernels")
add_dependencies(emulator emulator_machine)
fusechain_enable_warnings(emulator)
fusechain_join_folders(emulator)

fusechain_add_test(emulator emulator_test.cpp)
target_link_libraries(test_emulator PRIVATE emulator)
