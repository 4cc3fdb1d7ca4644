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
