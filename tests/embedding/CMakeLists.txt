find_package(Threads REQUIRED)

add_library(embedding_support OBJECT child.cpp trainer.cpp)
tenslet_configure_test(embedding_support)
target_link_libraries(embedding_support PUBLIC tenslet Threads::Threads)

# On the public API, and on every device present.
tenslet_test(embedding_tests
  SOURCES index_fault_test.cpp load_test.cpp memory_test.cpp process_test.cpp
  LIBRARIES embedding_support)

# TSan sees lavapipe's LLVM take locks but not drop them, and its deadlock detector then overflows.
set_property(TEST embedding_tests PROPERTY ENVIRONMENT_MODIFICATION
  TSAN_OPTIONS=path_list_append:detect_deadlocks=0)

# These replace what lies beneath the library, so they need no GPU and use none but WebGPU's.
tenslet_test(fault_tests
  SOURCES host_fault_test.cpp host_growth_test.cpp host_supply.cpp save_fault_test.cpp
  LIBRARIES embedding_support)

if(TENSLET_MODELS)
  target_sources(fault_tests PRIVATE engine_fault_test.cpp trainer_fault_test.cpp)
  target_link_libraries(fault_tests PRIVATE tenslet_models)
endif()

if(TARGET fake_cuda)
  target_sources(fault_tests PRIVATE cuda_fault_test.cpp)
  target_link_libraries(fault_tests PRIVATE fake_cuda)
  add_dependencies(embedding_tests fake_cuda)
  add_test(NAME embedding_tests_on_fake_cuda
    COMMAND embedding_tests --gtest_brief=1 --gtest_filter=*/cuda)
  set_property(TEST embedding_tests_on_fake_cuda PROPERTY ENVIRONMENT TENSLET_VALUES=0
    LD_LIBRARY_PATH=$<TARGET_FILE_DIR:fake_cuda> TENSLET_FAKE_FORGET=1 TENSLET_CUDA_CHECKED=1
    TENSLET_CACHE_DIR=${kernel_cache})
endif()

find_library(TENSLET_VULKAN_LOADER libvulkan.so.1)
if(TARGET tenslet_webgpu_headers AND TENSLET_VULKAN_LOADER)
  add_library(failing_vulkan SHARED failing_vulkan.cpp)
  tenslet_configure(failing_vulkan)
  set_target_properties(failing_vulkan PROPERTIES
    OUTPUT_NAME vulkan
    SOVERSION 1
    CXX_VISIBILITY_PRESET default
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/failing-vulkan)
  target_compile_definitions(failing_vulkan PRIVATE REAL_LOADER="${TENSLET_VULKAN_LOADER}")
  target_include_directories(failing_vulkan PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(failing_vulkan PRIVATE ${CMAKE_DL_LIBS})
  target_sources(fault_tests PRIVATE webgpu_fault_test.cpp)
  target_link_libraries(fault_tests PRIVATE failing_vulkan)
endif()
