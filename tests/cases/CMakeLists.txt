find_package(fmt REQUIRED)
find_package(rapidcheck REQUIRED)

# The reference, and what compares a device with it. They touch every element of every case, so they
# are optimised in any build.
add_library(tenslet_reference STATIC
  harness/compare.cpp
  harness/input.cpp
  reference/array.cpp
  reference/attention.cpp
  reference/elementwise.cpp
  reference/formats.cpp
  reference/matmul.cpp
  reference/rows.cpp
  reference/windows.cpp
  harness/case.cpp)
tenslet_configure(tenslet_reference)
target_compile_options(tenslet_reference PRIVATE -O2 -fopenmp-simd)
target_include_directories(tenslet_reference PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(tenslet_reference PUBLIC tenslet fmt::fmt)

tenslet_test(tenslet_cases
  SOURCES
    harness/main.cpp
    attention.cpp
    attention_gradients.cpp
    elementwise.cpp
    errors.cpp
    extremes.cpp
    fp8.cpp
    gradients.cpp
    harness_test.cpp
    indexed_write.cpp
    integers.cpp
    large.cpp
    matmul.cpp
    movement.cpp
    normalisation.cpp
    properties.cpp
    races.cpp
    reductions.cpp
    scenarios.cpp
    sorting.cpp
    walks.cpp
    windows.cpp
  LIBRARIES tenslet_reference rapidcheck)

# A software adapter spends most of its time compiling, on one thread, so WebGPU runs in shards.
set_property(TEST tenslet_cases APPEND PROPERTY ENVIRONMENT "GTEST_FILTER=-webgpu/*")
foreach(shard RANGE 3)
  add_test(NAME webgpu_cases_${shard} COMMAND tenslet_cases --gtest_brief=1 --gtest_filter=webgpu/*)
  set_tests_properties(webgpu_cases_${shard} PROPERTIES
    ENVIRONMENT "GTEST_TOTAL_SHARDS=4;GTEST_SHARD_INDEX=${shard}")
endforeach()

# The families whose shaders differ without subgroups and f16.
add_test(NAME webgpu_cases_baseline COMMAND tenslet_cases --gtest_brief=1
  --gtest_filter=webgpu/*_float16.*:webgpu/reduce*:webgpu/errors.*-*/attention*:*/*ary_*)
set_tests_properties(webgpu_cases_baseline PROPERTIES ENVIRONMENT TENSLET_WEBGPU_BASELINE=1)
