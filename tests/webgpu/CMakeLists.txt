tenslet_test(webgpu_plan_test SOURCES plan_test.cpp template_test.cpp LIBRARIES tenslet_objects)

if(NOT TARGET tenslet_webgpu_headers)
  tenslet_test(webgpu_absent_test SOURCES absent_test.cpp LIBRARIES tenslet)
  return()
endif()

tenslet_test(webgpu_device_test
  SOURCES device_test.cpp gradients_test.cpp limits_test.cpp
  LIBRARIES tenslet_objects tenslet_webgpu_headers)
target_sources(webgpu_device_test PRIVATE decoding_test.cpp fusion_test.cpp new_sizes_test.cpp)
