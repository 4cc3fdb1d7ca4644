tenslet_test(tenslet_optim_tests
  SOURCES ../core/lazy_backend.cpp
    compact_test.cpp for_each_test.cpp formulas_test.cpp scaling_test.cpp state_test.cpp
    step_test.cpp
  LIBRARIES tenslet_objects)
set_source_files_properties(state_test.cpp PROPERTIES
  COMPILE_DEFINITIONS TENSLET_TEST_DATA="${CMAKE_CURRENT_SOURCE_DIR}/data")

# An update has more operands than WebGPU's default limits have bindings.
add_test(NAME tenslet_optim_tests_baseline COMMAND tenslet_optim_tests --gtest_brief=1
  --gtest_filter=*/webgpu)
set_tests_properties(tenslet_optim_tests_baseline PROPERTIES ENVIRONMENT TENSLET_WEBGPU_BASELINE=1)
