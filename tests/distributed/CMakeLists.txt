# One program, of which every rank runs every test. Started alone, it tests a group of one.
tenslet_test(distributed_test
  SOURCES collectives_test.cpp training_test.cpp LIBRARIES tenslet)

# Open MPI is not built with the sanitizers, which would report its leaks and its atomics.
if(CMAKE_CXX_FLAGS MATCHES "-fsanitize")
  return()
endif()

# tenslet_test_on_ranks(PROGRAM RANKS [VARIABLE=VALUE...])
function(tenslet_test_on_ranks program ranks)
  add_test(NAME ${program}_on_${ranks}
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/mpirun.sh -n ${ranks} $<TARGET_FILE:${program}>
      --gtest_brief=1)
  set_tests_properties(${program}_on_${ranks} PROPERTIES
    SKIP_RETURN_CODE 77 TIMEOUT 300 ENVIRONMENT "TENSLET_CACHE_DIR=${kernel_cache};${ARGN}")
endfunction()

foreach(ranks 2 3 4)
  tenslet_test_on_ranks(distributed_test ${ranks} CUDA_VISIBLE_DEVICES=)
endforeach()

if(TARGET fake_nccl)
  add_executable(cuda_nccl_test nccl_test.cpp)
  tenslet_configure_test(cuda_nccl_test)
  target_link_libraries(cuda_nccl_test PRIVATE tenslet fake_cuda)
  add_dependencies(cuda_nccl_test fake_nccl)
  tenslet_test_on_ranks(cuda_nccl_test 2 TENSLET_NCCL=$<TARGET_FILE:fake_nccl>)
endif()
