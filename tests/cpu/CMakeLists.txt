tenslet_test(tenslet_cpu_tests
  SOURCES backend_test.cpp decoding_test.cpp formats_test.cpp math_test.cpp pool_test.cpp rig.cpp
    derived_test.cpp dots_test.cpp threads_test.cpp
  LIBRARIES tenslet_objects)
# Unoptimised, its emulation of AMX takes longer than all the other tests.
set_source_files_properties(dots_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

# Runs the cases that a filter selects on one instruction set, if the processor has it.
function(tenslet_cases_on simd filter)
  add_test(NAME tenslet_cases_${simd} COMMAND tenslet_cases --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(tenslet_cases_${simd} PROPERTIES
    ENVIRONMENT "TENSLET_SIMD=${simd};TENSLET_THREADS=3"
    SKIP_REGULAR_EXPRESSION "TENSLET_SIMD: expected")
endfunction()

# The table of cases runs on the best instruction set. These run it on the others, and on more
# threads than the machine may have. Those of AVX-512 differ only in their dot products.
tenslet_cases_on(AVX2 cpu/*)
tenslet_cases_on(baseline cpu/*)
tenslet_cases_on(AVX3 cpu/*bfloat16*)
tenslet_cases_on(AVX3_BF16 cpu/*bfloat16*)
