tenslet_embed_kernels(embedded_shaders.cpp shaders/*.wgsl HEADER backends/webgpu/plan/template.hpp
  TYPE tenslet::webgpu::ShaderFile FUNCTION tenslet::webgpu::embedded_shaders)

# The planners need nothing of WebGPU's.
add_library(tenslet_webgpu STATIC
  plan/attention.cpp plan/map.cpp plan/matmul.cpp plan/plan.cpp plan/print.cpp plan/reduce.cpp
  plan/rows.cpp plan/space.cpp plan/split.cpp plan/step.cpp plan/template.cpp plan/bindings.cpp
  plan/attention_gradient.cpp plan/indexed_write.cpp plan/sample.cpp plan/scatter.cpp
  ${CMAKE_CURRENT_BINARY_DIR}/embedded_shaders.cpp)
target_sources(tenslet_webgpu PRIVATE plan/cached_attention.cpp plan/quantized.cpp plan/windows.cpp)
target_sources(tenslet_webgpu PRIVATE plan/radix_sort.cpp plan/scan.cpp plan/sort.cpp)
target_sources(tenslet_webgpu PRIVATE plan/for_each.cpp plan/gemv.cpp plan/resident.cpp)
tenslet_configure(tenslet_webgpu)
target_include_directories(tenslet_webgpu PRIVATE
  ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/src)
target_link_libraries(tenslet_webgpu PRIVATE fmt::fmt ${CMAKE_DL_LIBS})
target_link_libraries(tenslet_objects PUBLIC tenslet_webgpu)

if(NOT TENSLET_WGPU_LIBRARY)
  message(STATUS "WebGPU back end: off (it needs TENSLET_WEBGPU=ON, and wgpu-native 27 or pip)")
  target_sources(tenslet_webgpu PRIVATE absent.cpp)
  return()
endif()
message(STATUS "WebGPU back end: on, with ${TENSLET_WGPU_LIBRARY}")

# The rest needs two headers, which no other part of the core can include, and links nothing.
add_library(tenslet_webgpu_headers INTERFACE)
target_include_directories(tenslet_webgpu_headers SYSTEM INTERFACE ${TENSLET_WGPU_HEADERS})
target_link_libraries(tenslet_webgpu PRIVATE tenslet_webgpu_headers)
target_sources(tenslet_webgpu PRIVATE
  backend.cpp configuration.cpp discover.cpp kernel.cpp readback.cpp session.cpp stopwatch.cpp
  device/adapter.cpp device/batcher.cpp device/buffers.cpp device/gpu.cpp device/library.cpp
  device/pipelines.cpp device/vulkan_guard.cpp device/vulkan_hooks.cpp)
# pip builds in a temporary folder, whose name anyone could take later. No code loads from it.
set_source_files_properties(configuration.cpp PROPERTIES COMPILE_DEFINITIONS
  TENSLET_WGPU_LIBRARY="$<IF:$<BOOL:${SKBUILD}>,libwgpu_native.so,${TENSLET_WGPU_LIBRARY}>")
