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
