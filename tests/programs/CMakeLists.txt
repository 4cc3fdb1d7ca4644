find_package(fmt REQUIRED)

tenslet_test(tenslet_programs
  SOURCES
    bounds.cpp
    builder.cpp
    check.cpp
    elementwise_steps.cpp
    evaluation.cpp
    formula_steps.cpp
    indexing_steps.cpp
    linear_steps.cpp
    movement_steps.cpp
    planted_test.cpp
    product_steps.cpp
    program.cpp
    programs_test.cpp
    row_steps.cpp
    window_steps.cpp
  LIBRARIES tenslet_reference)
# These touch every element.
set_source_files_properties(bounds.cpp evaluation.cpp formula_steps.cpp
  PROPERTIES COMPILE_OPTIONS -O2)

set_property(TEST tenslet_programs APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-*/webgpu")
add_test(NAME webgpu_programs COMMAND tenslet_programs --gtest_brief=1 --gtest_filter=*/webgpu)

# The double proves no value, but holds each launch to its buffers' bounds and the card's limits.
if(TARGET fake_cuda)
  add_dependencies(tenslet_programs fake_cuda)
  add_test(NAME cuda_programs COMMAND tenslet_programs --gtest_brief=1 --gtest_filter=*/cuda)
  set_property(TEST cuda_programs PROPERTY ENVIRONMENT
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda> TENSLET_FAKE_ARCH=90 TENSLET_REQUIRE=cuda
    TENSLET_VALUES=0 TENSLET_CUDA_CHECKED=1 TENSLET_CACHE_DIR=${kernel_cache})
endif()
