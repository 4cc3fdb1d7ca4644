tenslet_test(tenslet_cpu_tests
  SOURCES backend_test.cpp decoding_test.cpp formats_test.cpp math_test.cpp pool_test.cpp rig.cpp
    derived_test.cpp dots_test.cpp threads_test.cpp
  LIBRARIES tenslet_objects)
# Unoptimised, its emulation of AMX takes longer than all the other tests.
set_source_files_properties(dots_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

# Runs some of a program's tests on one instruction set, if the processor has it, and on more
# threads than the machine may have.
function(tenslet_test_on simd program filter)
  add_test(NAME ${program}_${simd} COMMAND ${program} --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(${program}_${simd} PROPERTIES
    ENVIRONMENT "TENSLET_SIMD=${simd};TENSLET_THREADS=3"
    SKIP_REGULAR_EXPRESSION "TENSLET_SIMD: expected")
endfunction()

# Those programs run whole on the best instruction set. The variants of AVX-512 differ only in their
# products in bfloat16 and in int8, and those of AVX2 only in the latter.
foreach(simd AVX2 baseline)
  tenslet_test_on(${simd} tenslet_cases cpu/*)
endforeach()
foreach(simd AVX3_BF16 AVX3)
  tenslet_test_on(${simd} tenslet_cases
    cpu/*matmul*bfloat16*:cpu/*attention*bfloat16*:cpu/*conv*bfloat16*)
endforeach()
foreach(simd AVX3_VNNI AVX3 AVX2_VNNI AVX2 baseline)
  tenslet_test_on(${simd} tenslet_ops_tests *Quantized*cpu*)
endforeach()
