if(NOT FUSECHAIN_BUILD_CLI)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fusechain_add_test(cli ${sources})
target_link_libraries(test_cli PRIVATE fusechain_commands)
add_dependencies(test_cli fusechain_cli)
