# Catch2's runner is slow to optimise and gains nothing from it.
add_library(fusechain_test_main STATIC main.cpp environment.cpp)
target_include_directories(fusechain_test_main PUBLIC ..)
target_link_libraries(fusechain_test_main PUBLIC Catch2::Catch2 PRIVATE ${CMAKE_DL_LIBS})
target_compile_options(fusechain_test_main PRIVATE -O0)
set_source_files_properties(environment.cpp PROPERTIES COMPILE_DEFINITIONS FUSECHAIN_CHECKOUT="${PROJECT_SOURCE_DIR}")
fusechain_enable_warnings(fusechain_test_main)

add_library(fusechain_test_support INTERFACE)
target_include_directories(fusechain_test_support INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fusechain_test_support INTERFACE fusechain_test_main fusechain fmt::fmt
                                                       nlohmann_json::nlohmann_json)
