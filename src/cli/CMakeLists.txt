# Everything but main() is a library, so that tests can link it.
file(GLOB sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
add_library(fusechain_commands STATIC ${sources})
target_include_directories(fusechain_commands PUBLIC ..)
target_link_libraries(fusechain_commands PUBLIC fusechain fmt::fmt
                      PRIVATE CLI11::CLI11 libzip::zip nlohmann_json::nlohmann_json Threads::Threads)
fusechain_enable_warnings(fusechain_commands)
fusechain_join_folders(fusechain_commands)

# CLI11 and nlohmann-json are slow to optimise, and see only a few lines a run.
set_source_files_properties(arguments.cpp report.cpp PROPERTIES COMPILE_OPTIONS -O0)

add_executable(fusechain_cli main.cpp)
target_link_libraries(fusechain_cli PRIVATE fusechain_commands)
set_target_properties(fusechain_cli PROPERTIES OUTPUT_NAME fusechain RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
fusechain_enable_warnings(fusechain_cli)
