set(pytest ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider)
add_test(NAME python COMMAND ${pytest} -m "not gpu" WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_test(NAME python.gpu COMMAND ${pytest} -m gpu WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python python.gpu PROPERTIES
                     ENVIRONMENT "PYTHONPATH=${PROJECT_BINARY_DIR}/python:$ENV{PYTHONPATH};OMP_NUM_THREADS=1")
# It is long and uses one core, so it had better start early.
set_tests_properties(python PROPERTIES COST 2000)
# The summary starts with the skipped tests only if none has passed or failed.
set_tests_properties(python.gpu PROPERTIES LABELS gpu RESOURCE_LOCK gpu SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped")
