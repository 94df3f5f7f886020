# Assembles the package in this folder of the build, so that PYTHONPATH=<build>/python imports it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
                OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
find_package(nanobind CONFIG REQUIRED)

set(package ${CMAKE_CURRENT_BINARY_DIR}/fusechain)
file(GLOB_RECURSE package_files RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS
     fusechain/*.py fusechain/*.pyi fusechain/py.typed)
foreach(file IN LISTS package_files)
  configure_file(${file} ${file} COPYONLY)
endforeach()

# torch.compile finds the backend through an entry point, so this folder gets the one that pip would install.
set(pyproject ${PROJECT_SOURCE_DIR}/pyproject.toml)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pyproject})
file(STRINGS ${pyproject} entry_point REGEX "^fusechain = ")
string(REPLACE "\"" "" entry_point "${entry_point}")
file(WRITE ${package}.dist-info/entry_points.txt "[torch_dynamo_backends]\n${entry_point}\n")
file(WRITE ${package}.dist-info/METADATA "Metadata-Version: 2.1\nName: fusechain\nVersion: ${PROJECT_VERSION}\n")

file(GLOB sources CONFIGURE_DEPENDS src/*.cpp)
# Without a domain, nanobind shares C++ objects with other extensions, which may have another libstdc++.
nanobind_add_module(fusechain_python NB_DOMAIN fusechain NOMINSIZE NB_SUPPRESS_WARNINGS ${sources})
target_compile_definitions(fusechain_python PRIVATE FUSECHAIN_VERSION="${PROJECT_VERSION}")
target_include_directories(fusechain_python PRIVATE ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(fusechain_python PRIVATE fusechain ${fmt_library})
# Keeps fmt, and a libstdc++ that is linked statically, apart from PyTorch's copies.
set(exports ${CMAKE_CURRENT_BINARY_DIR}/exports.map)
file(CONFIGURE OUTPUT ${exports} CONTENT "{ global: PyInit__core; local: *; };\n")
target_link_options(fusechain_python PRIVATE LINKER:--version-script=${exports})
set_target_properties(fusechain_python PROPERTIES OUTPUT_NAME _core LIBRARY_OUTPUT_DIRECTORY ${package})
fusechain_enable_warnings(fusechain_python)
fusechain_join_folders(fusechain_python)

if(FUSECHAIN_BUILD_TESTS)
  add_subdirectory(tests)
endif()

if(SKBUILD)
  install(TARGETS fusechain_python LIBRARY DESTINATION fusechain COMPONENT python)

  # These are compiled in, so their licences go with the wheel.
  set(licences ${SKBUILD_METADATA_DIR}/licenses)
  set(locate "import importlib.metadata as m; print(*(f.locate() for f in m.files('nanobind') if f.name == 'LICENSE'))")
  execute_process(COMMAND ${Python_EXECUTABLE} -c "${locate}" OUTPUT_VARIABLE nanobind_licence
                  OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
  install(FILES ${nanobind_licence} DESTINATION ${licences}/nanobind COMPONENT python)
  # nanobind has the notice of its hash map only at the top of the header.
  install(FILES ${NB_DIR}/ext/robin_map/include/tsl/robin_map.h DESTINATION ${licences}/robin_map COMPONENT python)
  install(FILES ${PROJECT_SOURCE_DIR}/third_party/dlpack/LICENSE DESTINATION ${licences}/dlpack COMPONENT python)
endif()
