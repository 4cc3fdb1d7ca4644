# The driver's test double, alone in build/fake-cuda so that LD_LIBRARY_PATH can name it.
add_library(fake_cuda SHARED
  cubin.cpp devices.cpp kernels.cpp machine.cpp memory.cpp streams.cpp tensor_maps.cpp)
tenslet_configure(fake_cuda)
set_target_properties(fake_cuda PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  CXX_VISIBILITY_PRESET default
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/fake-cuda)
target_compile_options(fake_cuda PRIVATE -O0)
target_include_directories(fake_cuda PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fake_cuda PUBLIC tenslet_cuda_headers PRIVATE fmt::fmt)
# An RPATH outranks LD_LIBRARY_PATH, so a test that links the double gets it beside a real driver.
target_link_options(fake_cuda INTERFACE LINKER:--disable-new-dtags)

# NCCL's double, which TENSLET_NCCL names.
add_library(fake_nccl MODULE nccl.cpp)
tenslet_configure(fake_nccl)
set_target_properties(fake_nccl PROPERTIES
  CXX_VISIBILITY_PRESET default LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(fake_nccl PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(fake_nccl PRIVATE fake_cuda)
