tenslet_test(cuda_plan_memory_test SOURCES plan_memory_test.cpp LIBRARIES tenslet_objects)

if(NOT TARGET tenslet_cuda)
  tenslet_test(cuda_absent_test SOURCES absent_test.cpp LIBRARIES tenslet)
  return()
endif()

find_package(fmt REQUIRED)
add_subdirectory(fake)

tenslet_test(cuda_host_test
  SOURCES rig.cpp backend_test.cpp discover_test.cpp fake_test.cpp jit_test.cpp launch_test.cpp
  LIBRARIES tenslet_objects fake_cuda)
target_sources(cuda_host_test PRIVATE bundle_test.cpp)

tenslet_test(cuda_new_sizes_test SOURCES new_sizes_test.cpp LIBRARIES tenslet fake_cuda)

# The whole library, once on each card. The kernels are those that users get, without checks.
add_executable(cuda_card_test encoder_test.cpp interop_test.cpp kernels_test.cpp training_test.cpp)
target_sources(cuda_card_test PRIVATE index_fault_test.cpp optimizer_test.cpp profile_test.cpp quantized_test.cpp resident_test.cpp)
tenslet_configure_test(cuda_card_test)
target_link_libraries(cuda_card_test PRIVATE tenslet fake_cuda)
if(TENSLET_MODELS)
  target_sources(cuda_card_test PRIVATE bert_test.cpp llama_test.cpp resnet_test.cpp)
  target_link_libraries(cuda_card_test PRIVATE tenslet::models)
endif()
foreach(architecture 75 80 90 120)
  add_test(NAME cuda_sm${architecture}_test COMMAND cuda_card_test --gtest_brief=1)
  set_tests_properties(cuda_sm${architecture}_test PROPERTIES ENVIRONMENT
    "TENSLET_FAKE_ARCH=${architecture};TENSLET_CUDA_CHECKED=0;TENSLET_CACHE_DIR=${kernel_cache}")
endforeach()
