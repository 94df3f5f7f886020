file(GLOB sources CONFIGURE_DEPENDS *.cpp)
fusechain_add_test(kernels ${sources})
target_link_libraries(test_kernels PRIVATE emulator)
# It visits every term of every product, which takes minutes unoptimised.
set_source_files_properties(tolerance.cpp PROPERTIES COMPILE_OPTIONS -O2)
