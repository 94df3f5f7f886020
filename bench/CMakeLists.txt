# Benchmarks of the library itself. They look inside it, so they see its private headers.
foreach(name IN ITEMS compile_time overhead planning)
  add_executable(bench_${name} ${name}.cpp)
  target_include_directories(bench_${name} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(bench_${name} PRIVATE fusechain fmt::fmt Threads::Threads)
  set_target_properties(bench_${name} PROPERTIES OUTPUT_NAME ${name})
  fusechain_enable_warnings(bench_${name})
endforeach()
