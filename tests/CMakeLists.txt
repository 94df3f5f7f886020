add_subdirectory(support)

# Every other folder is one executable, unless it has a CMakeLists.txt of its own.
file(GLOB folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
list(REMOVE_ITEM folders fuzz support CMakeLists.txt)
foreach(folder IN LISTS folders)
  file(GLOB own_build CONFIGURE_DEPENDS ${folder}/CMakeLists.txt)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(own_build)
    add_subdirectory(${folder})
  elseif(sources)
    fusechain_add_test(${folder} ${sources})
  endif()
endforeach()
