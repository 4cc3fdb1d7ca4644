find_package(fmt REQUIRED)
find_package(rapidcheck REQUIRED)

# These touch every element of every case, so they are optimised in any build.
set(hot_sources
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
set_source_files_properties(${hot_sources} PROPERTIES COMPILE_OPTIONS "-O2;-fopenmp-simd")

tenslet_test(tenslet_cases
  SOURCES
    ${hot_sources}
    harness/main.cpp
    attention.cpp
    attention_gradients.cpp
    elementwise.cpp
    gradients.cpp
    harness_test.cpp
    large.cpp
    matmul.cpp
    movement.cpp
    normalisation.cpp
    properties.cpp
    reductions.cpp
    scenarios.cpp
    windows.cpp
  LIBRARIES tenslet fmt::fmt rapidcheck)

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
