target_sources(tenslet_objects PRIVATE discover.cpp common/view.cpp)
add_subdirectory(cpu)
add_subdirectory(cuda)
add_subdirectory(webgpu)
