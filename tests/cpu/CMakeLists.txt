tenslet_test(tenslet_cpu_tests
  SOURCES backend_test.cpp decoding_test.cpp formats_test.cpp math_test.cpp pool_test.cpp rig.cpp
    threads_test.cpp
  LIBRARIES tenslet_objects)

# The table of cases runs on the best instruction set. These run it on the others, and on more
# threads than the machine may have.
foreach(simd AVX2 baseline)
  add_test(NAME tenslet_cases_${simd} COMMAND tenslet_cases --gtest_brief=1 --gtest_filter=cpu/*)
  set_tests_properties(tenslet_cases_${simd} PROPERTIES
    ENVIRONMENT "TENSLET_SIMD=${simd};TENSLET_THREADS=3"
    SKIP_REGULAR_EXPRESSION "TENSLET_SIMD: expected")
endforeach()
