find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# The core as objects, so that tests can reach what the shared library hides.
add_library(tenslet_objects OBJECT)
tenslet_configure(tenslet_objects)
target_include_directories(tenslet_objects PUBLIC ${PROJECT_SOURCE_DIR}/include .)
target_link_libraries(tenslet_objects PUBLIC fmt::fmt Threads::Threads ${CMAKE_DL_LIBS})

foreach(layer base ir runtime backends graph tensor autograd ops nn optim io distributed)
  add_subdirectory(${layer})
endforeach()

add_library(tenslet SHARED)
add_library(tenslet::tenslet ALIAS tenslet)
tenslet_configure(tenslet)
tenslet_export_only_api(tenslet)
target_include_directories(tenslet PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
target_link_libraries(tenslet PRIVATE tenslet_objects)
# Its threads and handlers outlive a dlclose, so its code must too.
target_link_options(tenslet PRIVATE LINKER:-z,nodelete)
